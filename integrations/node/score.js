// node score.js BUNDLE FILE.wav [PROMPT], for a bundle written by `tiny-eval export --waveform-input`.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import wavefile from "wavefile";

const [bundle, file, prompt = ""] = process.argv.slice(2);
const read = (name) => readFileSync(`${bundle}/${name}`);
const { front_end: frontEnd, calibration, tags: tagNames, tag_calibration: tagLines, tag_words: tagWords, taste } = JSON.parse(read("model.json"));
ort.env.wasm.numThreads = 1;

// A windowed sinc. wavefile's own resampler dulls the treble, which the model hears.
function resample(samples, ratio) {
  const cutoff = 0.96 * Math.min(1, 1 / ratio), reach = Math.ceil(32 / cutoff);
  return Float32Array.from({ length: samples.length / ratio }, (_, index) => {
    const centre = index * ratio;
    let sum = 0;
    for (let i = Math.max(0, Math.ceil(centre - reach)); i < Math.min(samples.length, centre + reach); i++) {
      const angle = Math.PI * (i - centre) || 1e-9;
      sum += (samples[i] * Math.sin(cutoff * angle) / angle) * Math.cos(angle / reach / 2) ** 2;
    }
    return sum;
  });
}

// In a browser, decodeAudioData on an OfflineAudioContext at the model's rate does this.
function monoSamples(path) {
  const wav = new wavefile.WaveFile(readFileSync(path));
  wav.toBitDepth("32f");
  const channels = wav.fmt.numChannels > 1 ? wav.getSamples() : [wav.getSamples()];
  const mono = Float32Array.from(channels[0], (_, i) => channels.reduce((sum, channel) => sum + channel[i], 0) / channels.length);
  return wav.fmt.sampleRate === frontEnd.sample_rate ? mono : resample(mono, wav.fmt.sampleRate / frontEnd.sample_rate);
}

// Known phrases, longest first, then whole words. A prompt that is mostly unknown counts as none.
function tokenize(text) {
  const { normalizer, pre_tokenizer: splitter, added_tokens: phrases, model } = JSON.parse(read("tokenizer.json"));
  for (const { type, pattern, content } of normalizer.normalizers) {
    if (type === "Replace") text = text.replaceAll(pattern.String ?? new RegExp(pattern.Regex, "gu"), content);
    else text = type === "Lowercase" ? text.toLowerCase() : text.normalize(type);
  }
  const known = phrases
    .sort((a, b) => b.content.length - a.content.length)
    .map(({ content, single_word: whole }) => (whole ? `(?<![\\p{L}\\d])${content}(?![\\p{L}\\d])` : content));
  const pieces = text.split(new RegExp(`(${known.join("|")})`, "u"));
  const words = pieces.flatMap((piece, i) => (i % 2 ? piece : (piece.match(new RegExp(splitter.pattern.Regex, "gu")) ?? [])));
  const ids = words.map((word) => (Object.hasOwn(model.vocab, word) ? model.vocab[word] : 0));
  const letters = (list) => list.join("").replace(/[^\p{L}\d]/gu, "").length;
  return letters(words.filter((_, i) => ids[i])) > 0.2 * letters(words) ? { ids, words } : { ids: [], words: [] };
}

const load = (name) => ort.InferenceSession.create(read(`${name}.onnx`));
const [audioGraph, textGraph, head] = await Promise.all(["waveform", "text", "head"].map(load));
const samples = monoSamples(file), { ids, words } = tokenize(prompt);
const { frames, weights, powers, steps } = await audioGraph.run({ waveform: new ort.Tensor(samples) });
const { vectors } = await textGraph.run({ tokens: new ort.Tensor("int64", ids.length ? ids : [0]) });
const empty = (...shape) => new ort.Tensor("float32", [], [0, ...shape]);
const [windows, , width] = frames.dims;
const clip = { audio: frames.reshape([windows, width]), audio_weights: weights };
const { scores, tags } = await head.run({
  ...clip,
  reference: empty(width),
  reference_weights: empty(),
  prompt: ids.length ? vectors : empty(vectors.dims[1]),
  lyrics: empty(vectors.dims[1]),
});

// The scoring rule of docs/scores.md.
const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const column = (tensor, index) => tensor.data.filter((_, i) => i % tensor.dims.at(-1) === index);
const heard = sum(weights.data);

function missCharge(alignment) {
  if (!calibration.miss || !ids.length) return 0;
  const { threshold, slope, softness, most } = calibration.miss;
  const squaredLength = sum(Array.from({ length: vectors.dims[1] }, (_, i) => sum(column(vectors, i)) ** 2));
  const strength = 1 - 1 / (1 + (squaredLength / 0.6 ** 2) ** 2);  // a vague prompt asks for little
  return strength * most * Math.tanh((slope * softness * Math.log1p(Math.exp((threshold - alignment) / softness))) / most);
}

// For each window, the mean of each channel of its steps, then each one's deviation.
function summaries() {
  const [, count, channels] = steps.dims, values = new Float32Array(windows * 2 * channels);
  for (let window = 0; window < windows; window++) {
    for (let channel = 0; channel < channels; channel++) {
      const series = Array.from({ length: count }, (_, step) => steps.data[(window * count + step) * channels + channel]);
      const mean = sum(series) / count;
      values[2 * window * channels + channel] = mean;
      values[(2 * window + 1) * channels + channel] = Math.sqrt(sum(series.map((value) => (value - mean) ** 2)) / count);
    }
  }
  return new ort.Tensor(values, [windows, 2 * channels]);
}

async function songFlaws() {
  if (!calibration.charges_flaws || heard < 20) return [];
  const repeating = ["genre/techno", "genre/house", "genre/ambient"];
  const probability = (tag) => (tagLines[tag] ? 1 / (1 + Math.exp(-tagLines[tag].offset) * (1 / tags.data[tagNames.indexOf(tag)] - 1) ** tagLines[tag].scale) : 0);
  const electronic = Math.max(...["genre/electronic", "genre/techno", "genre/house"].map(probability));  // as likely as its members, or more
  const asked = /\b(loop(s|ed|ing)?|repetitive|game)\b/i.test(prompt) || repeating.some((tag) => tagWords[tag].split(",").some((word) => words.includes(word)));
  const repeatingStyle = clamp((sum(repeating.map(probability)) + 0.6 * electronic - 0.5) / 0.2, 0, 1);
  const { data } = (await (await load("song")).run({ ...clip, summaries: summaries(), powers, may_repeat: new ort.Tensor("float32", [repeatingStyle]) })).flaws;
  if (asked) data[0] = 0;
  return ["repetition", "collage", "level_jump", "glitch"]
    .map((kind, i) => ({ kind, start_time: data[3 * i + 1], end_time: data[3 * i + 2], charge: data[3 * i] }))
    .filter(({ charge }) => charge >= 0.005);
}

function tasteCorrection(score, sound, forFlaws, silence) {
  if (!taste) return 0;
  const overTime = (tensor, channel) => sum(column(tensor, channel).map((value, i) => value * weights.data[Math.floor(i / tensor.dims[1])])) / tensor.dims[1] / heard;
  const embedding = (channel) => (channel < width ? overTime(frames, channel) : overTime(steps, channel - width));
  const liking = clamp(sum(taste.weights.map((weight, i) => weight * embedding(i))) + taste.score_weight * score + taste.offset, taste.low, taste.high);
  const harms = [(taste.intact_sound - sound) / (taste.intact_sound - taste.broken_sound), forFlaws / taste.broken_flaws, silence / taste.broken_silence];
  return liking - clamp(Math.max(...harms), 0, 1) ** 2 * (liking - taste.low);
}

const [sound, alignment] = scores.data, weight = calibration.musicality_weight;
const dead = Math.max(0, samples.length / frontEnd.sample_rate - heard - 3);  // three seconds of silence are free
const silence = (dead / (dead + heard)) * Math.max(0, sound - calibration.dead_air);
const flaws = await songFlaws(), forFlaws = sum(flaws.map(({ charge }) => charge));
const base = weight * (sound - silence) + calibration.alignment_weight * alignment - missCharge(alignment) - forFlaws;
const liked = tasteCorrection(base, weight * sound, forFlaws, weight * silence);
const floored = (value) => (heard === 0 ? calibration.floor : Math.max(value, calibration.floor + 0.01));
console.log(JSON.stringify({ score: floored(base + liked), musicality: floored(sound - silence + liked / weight), alignment: floored(alignment), ...(flaws.length && { flaws }) }));
