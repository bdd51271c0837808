// The panel for one sample: its text, phonemes, sounds and facts.

import { get } from "./api.js";
import { whenChanged } from "./controls.js";
import { count, counted, duration, facts, fill, h, name, speedOf, transformName } from "./dom.js";
import { loader } from "./loading.js";
import { player } from "./player.js";
import { changed, link } from "./route.js";

const DEFAULT_SPEED = 1.1;
const WORD_GAPS = ["_", "+"];
// A length in whole frames can fall short by this much.
const ROUNDING_SECONDS = 0.1;
const TITLES = { batch: "In the batch", clean: "Clean wave", changed: "Changed audio", mel: "Mel, made audible", codes: "Decoded codes" };

// `show` takes a dataset and an id, or null. In a step it also takes what was `drawn`, with the item's `path`.
// `closed` is the change of address that closes the panel.
export function samplePanel(run, closed = { id: null }) {
  const element = h("aside.card.sample", { "aria-label": "Sample" });
  const onclick = () => location.assign(changed(closed));
  const closer = h("button.close", { onclick, "aria-label": "Close the sample" }, "✕");
  const load = loader(element, (failure) => fill(element, closer, failure));
  let players = [];

  function close() {
    players.forEach((one) => one.close());
    players = [];
    load.cancel();
  }

  const show = whenChanged((chosen) => {
    element.classList.toggle("empty", !chosen);
    close();
    if (!chosen) return fill(element, h("p.quiet", {}, "Choose a sample to see and hear it."));
    const { dataset, id, drawn } = chosen;
    const heading = () => h("div.row", {}, h("h2", {}, name(id)), closer);
    fill(element, heading(), h("p.quiet", {}, "Loading…"));
    load(async (signal) => {
      const sample = await get(`api/datasets/${dataset}/sample`, { id }, signal);
      const built = drawn && (await get(drawn.path, {}, signal));
      const path = `api/datasets/${dataset}/samples/${sample.row}`;
      players = drawn ? drawnPlayers(sample, path, drawn, built.sounds) : storedPlayers(sample, path);
      const cut = sample.seconds > run.longest_sound_seconds;
      fill(
        element,
        heading(),
        drawn && h("p.drawn", {}, describeDrawn(drawn, sample)),
        drawn?.changes.length > 0 && h("div.changes", {}, changeFacts(drawn.changes, built.changes)),
        h("p.transcript", { dir: "auto" }, sample.text || h("span.quiet", {}, "No text")),
        sample.phonemes.length > 0 && h("p.phonemes", { dir: "ltr" }, byWord(sample.phonemes, drawn?.phonemes)),
        players.map((one) => one.element),
        cut && h("p.quiet", {}, `The sounds hold the first ${run.longest_sound_seconds} s.`),
        !sample.has_audio && h("p.quiet", {}, "This sample has no audio."),
        sampleFacts(sample, dataset),
      );
    });
  });

  return { element, show, close };
}

function describeDrawn({ rank, promptOf, until, start, speed, seconds, frames }, sample) {
  const isCropped = start > 0 || seconds * speed < sample.seconds - ROUNDING_SECONDS;
  const crop = `a part of this${start > 0 ? `, from ${start.toFixed(2)} s on` : ""}`;
  const part = until ? `the first ${duration(until)} of this` : isCropped ? crop : "this";
  const role = promptOf ? [" as the prompt of ", name(promptOf)] : [];
  const length = `${duration(seconds)}, ${counted(frames, "frame")} of the batch`;
  return [`Rank ${rank} gets ${part}`, role, speed === 1 ? "" : `, at ${speedOf(speed)}`, `: ${length}.`];
}

function changeFacts(keys, draws) {
  const spell = (value) => (typeof value === "number" ? count(value, 3) : name(typeof value === "string" ? value : JSON.stringify(value)));
  const listed = (drawn) => Object.entries(drawn).map(([key, value]) => h("span.tag", {}, `${key} `, spell(value)));
  return facts(keys.map((key) => [transformName(key), Object.keys(draws[key]).length ? listed(draws[key]) : "applied"]));
}

// Every symbol is shown, and lines break between words. Those after the first `kept` are struck out.
function byWord(symbols, kept) {
  const words = [[]];
  for (const [place, symbol] of symbols.entries()) {
    const isGap = WORD_GAPS.includes(symbol);
    words.at(-1).push(h(`bdi${isGap ? ".gap" : ""}${place >= (kept ?? Infinity) ? ".cut" : ""}`, {}, symbol));
    if (isGap) words.push([]);
  }
  return words.map((word) => h("span", {}, word));
}

function storedPlayers(sample, path) {
  const players = [];
  if (sample.has_audio) {
    const label = h("output", {}, speedOf(DEFAULT_SPEED));
    const slider = h("input", {
      ...{ type: "range", min: 0.5, max: 2, step: 0.01, value: DEFAULT_SPEED, "aria-label": "Speed" },
      oninput: () => fill(label, speedOf(slider.value)),
      onchange: () => players[1].load({ speed: slider.value }),
    });
    players.push(player("Original", `${path}/original.wav`, {}));
    players.push(player("Stretched", `${path}/stretched.wav`, { speed: DEFAULT_SPEED }, slider, label));
  }
  if (sample.has_codes) players.push(player("Decoded codes", `${path}/decoded.wav`, {}));
  return players;
}

// What the recipe built comes first, and then the stored audio.
function drawnPlayers(sample, path, { path: itemPath, promptOf, until }, sounds) {
  const own = sounds.filter((sound) => sound.startsWith("prompt-") === Boolean(promptOf));
  return [
    ...own.map((sound) => player(TITLES[sound.replace("prompt-", "")] ?? sound, `${itemPath}/${encodeURIComponent(sound)}.wav`, {})),
    sample.has_audio && until && player("Original prefix", `${path}/original.wav`, { until }),
    sample.has_audio && player("Original", `${path}/original.wav`, {}),
  ].filter(Boolean);
}

function sampleFacts(sample, dataset) {
  const href = link("samples", { dataset: dataset || null, speaker: sample.speaker, id: sample.id });
  const spell = (value) => value != null && name(typeof value === "string" ? value : JSON.stringify(value));
  const others = ["language", "split", "recording", "position", "start", "end"].map((key) => [key, sample[key]]);
  return facts([
    ["speaker", sample.speaker && h("a", { href }, name(sample.speaker))],
    ["length", duration(sample.seconds) + (sample.frames ? `, ${count(sample.frames)} frames of codes` : "")],
    ["sample rate", sample.sample_rate && `${count(sample.sample_rate)} Hz`],
    ...[...others, ...Object.entries(sample.metadata ?? {})].map(([key, value]) => [key, spell(value) || null]),
  ]);
}
