// Why a take scored as it did: its parts, what it was asked to be, and what the model hears in it.

import { button, clock, data, decimal, el, signed } from "./dom.js";
import { hundredths, markName, scoreText } from "./lane.js";
import { player } from "./player.js";

const PART_NAMES = {
  sound: "Sound",
  fit: "Fit to the request",
  flaws: "Song-level flaws",
  silence: "Silence",
  taste: "Your taste",
};
const VERDICT_WORDS = { heard: "Met: ", missing: "Not met: ", unsure: "Unsure: " };
const SHOWN_CHARACTERS = 160;
const SHOWN_ITEMS = 12;

/** Text of any length, of which only the start takes up room until it is asked for. */
export function foldedText(text) {
  const start = [...text.split("\n", 1)[0]].slice(0, SHOWN_CHARACTERS).join("");
  if (start === text.trimEnd()) return el("span.text", {}, text);
  const folded = `${start.length < SHOWN_CHARACTERS ? start : start.replace(/\s\S{0,20}$/, "")}…`;
  const shown = el("span.text", {}, folded);
  let open = false;
  const toggle = () => {
    open = !open;
    shown.textContent = open ? text : folded;
    more.textContent = open ? "Show less" : "Show all";
    more.setAttribute("aria-expanded", open);
  };
  const more = button("Show all", toggle, { class: "link", "aria-expanded": false });
  return el("span", {}, shown, " ", more);
}

/** A list whose tail waits behind a disclosure. */
export function foldedList(kind, items) {
  const rest = items.slice(SHOWN_ITEMS);
  return [
    el(`ul.${kind}`, {}, items.slice(0, SHOWN_ITEMS)),
    rest.length > 0 && el("details", {}, el("summary", {}, `${rest.length} more`), el(`ul.${kind}`, {}, rest)),
  ];
}

export function requestList({ prompt, lyrics, reference }) {
  const rows = [
    ["Prompt", prompt],
    ["Lyrics", lyrics],
    ["Reference", reference?.name],
  ].filter(([, text]) => text?.trim());
  if (!rows.length) return el("p.request.quiet", {}, "No prompt, lyrics or reference: only the sound counts.");
  const terms = rows.flatMap(([term, text]) => [el("dt", {}, term), el("dd", {}, foldedText(text.trim()))]);
  return el("dl.request", {}, terms);
}

/** A column for each of one or two takes, and for two how far the first is ahead. Each column adds up. */
export function partsTable(takes, headings) {
  if (takes.some((take) => !take.parts)) return null;
  const parts = Object.keys(PART_NAMES).filter((part) => part !== "taste" || takes.some((take) => take.parts.taste));
  const rows = parts.map((part) => [PART_NAMES[part], takes.map((take) => take.parts[part])]);
  const total = ["Score", takes.map(hundredths)];
  const lead = (gap) => el(`td.${gap > 0 ? "ahead" : gap < 0 ? "behind" : "level"}`, {}, signed(gap / 100));
  const row = ([name, values]) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, name),
      values.map((value) => el("td", {}, decimal(value / 100))),
      values.length > 1 && lead(values[0] - values[1]),
    );
  const titles = ["Part", ...headings, ...(takes.length > 1 ? ["Lead"] : [])];
  return el(
    "table.parts",
    { "aria-label": "What the score is made of" },
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        titles.map((title) => el("th", { scope: "col" }, title)),
      ),
    ),
    el("tbody", {}, rows.map(row)),
    el("tfoot", {}, row(total)),
  );
}

const judged = ([text, verdict]) => el(`li.${verdict}`, {}, el("span.unseen", {}, VERDICT_WORDS[verdict]), text);

function markButton(mark) {
  const [start, end] = mark.span.map(clock);
  const charge = mark.charge ? `, ${decimal(-mark.charge)}` : "";
  const label = `${markName(mark)}, ${start === end ? `at ${start}` : `${start} to ${end}`}${charge}`;
  const play = () => player.set({ position: mark.span[0], playing: true });
  return el("li", {}, button(label, play, { class: "jump", "data-kind": mark.kind }));
}

function tally(items) {
  const count = (verdict) => items.filter((item) => item[1] === verdict).length;
  const counts = [`${count("heard")} met`, `${count("missing")} not met`, `${count("unsure")} unsure`];
  return counts.filter((text) => !text.startsWith("0 ")).join(", ");
}

/** `first` is the best take of its group. */
export function takeDetails(take, first) {
  const section = (title, items, kind) => (items.length ? [el("h3", {}, title), ...foldedList(kind, items)] : []);
  const figures = Object.entries(take.figures).map(([name, value]) => `${name}\u00a0${decimal(value)}`);
  const linesHeard = take.lines.filter(([, verdict]) => verdict === "heard").length;
  return [
    el("h2", { title: take.fullName }, take.name),
    el("p.quiet", {}, [`Score ${scoreText(take)}`, ...figures, clock(take.seconds)].join(" · ")),
    take.caption && el("p.caption", {}, take.caption),
    data.requests.length > 1 && requestList(data.requests[take.request]),
    ...section("Worth a listen", take.marks.map(markButton), "jumps"),
    ...section(`Prompt: ${tally(take.wishes)}`, take.wishes.map(judged), "chips"),
    ...section(
      "The model hears",
      take.tags.map((tag) => el("li.tag", {}, tag)),
      "chips",
    ),
    ...section(`${linesHeard} of ${take.lines.length} lyric lines heard`, take.lines.map(judged), "lines"),
    take === first ? partsTable([take], ["This take"]) : partsTable([take, first], ["This", "First"]),
    take.standing && el("p.quiet", {}, take.standing),
  ];
}
