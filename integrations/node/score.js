// node score.js BUNDLE FILE.wav [PROMPT], for a bundle written by `tiny-eval export --waveform-input`.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import wavefile from "wavefile";

const [bundle, file, prompt = ""] = process.argv.slice(2);
const read = (name) => readFileSync(`${bundle}/${name}`);
const { front_end: frontEnd, calibration } = JSON.parse(read("model.json"));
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
  const words = pieces.flatMap((piece, i) => (i % 2 ? piece : (piece.match(new RegExp(splitter.pattern.Regex, "gu")) ?? []))).slice(0, 512);
  const ids = words.map((word) => (Object.hasOwn(model.vocab, word) ? model.vocab[word] : 0));
  const letters = (list) => list.join("").replace(/[^\p{L}\d]/gu, "").length;
  return letters(words.filter((_, i) => ids[i])) > 0.2 * letters(words) ? ids : [];
}

const [audioGraph, textGraph, head] = await Promise.all(
  ["waveform", "text", "head"].map((name) => ort.InferenceSession.create(read(`${name}.onnx`))),
);
const samples = monoSamples(file), tokens = tokenize(prompt);
const { frames, weights } = await audioGraph.run({ waveform: new ort.Tensor(samples) });
const { vectors } = await textGraph.run({ tokens: new ort.Tensor("int64", tokens.length ? tokens : [0]) });
const empty = (...shape) => new ort.Tensor("float32", [], [0, ...shape]);
const [windows, , width] = frames.dims;
const { scores } = await head.run({
  audio: frames.reshape([windows, width]),
  audio_weights: weights,
  reference: empty(width),
  reference_weights: empty(),
  prompt: tokens.length ? vectors : empty(vectors.dims[1]),
  lyrics: empty(vectors.dims[1]),
});
const isSilent = weights.data[0] === 0;
const floored = (value) => (isSilent ? calibration.floor : Math.max(value, calibration.floor + 0.01));
const heard = weights.data.reduce((sum, seconds) => sum + seconds);
const dead = Math.max(0, samples.length / frontEnd.sample_rate - heard - 3);  // three seconds of silence are free
const musicality = scores.data[0] - (dead / (dead + heard)) * Math.max(0, scores.data[0] - calibration.dead_air);
const alignment = scores.data[1];
const score = calibration.musicality_weight * musicality + calibration.alignment_weight * alignment;
console.log(JSON.stringify({ score: floored(score), musicality: floored(musicality), alignment: floored(alignment) }));
