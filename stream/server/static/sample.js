// The panel for one sample: its text, phonemes, sounds and facts.

import { get, newest } from "./api.js";
import { count, duration, facts, fill, h, name, problem } from "./dom.js";
import { player } from "./player.js";
import { changed, link } from "./route.js";

const DEFAULT_SPEED = 1.1;
const WORD_GAPS = ["_", "+"];

export function samplePanel(run) {
  const element = h("aside.card.sample", { "aria-label": "Sample" });
  const load = newest((error) => fill(element, closer(), problem(error)));
  let shown, players = [];

  function stop() {
    players.forEach((one) => one.close());
    players = [];
  }

  function show(dataset, row, speed) {
    if (shown === (shown = `${dataset} ${row} ${speed}`)) return;
    element.classList.toggle("empty", row === undefined);
    stop();
    load(async (signal) => {
      if (row === undefined) return fill(element, h("p.quiet", {}, "Choose a sample to see and hear it."));
      const path = `api/datasets/${dataset}/samples/${encodeURIComponent(row)}`;
      const sample = await get(path, {}, signal);
      players = playersFor(sample, path, Number(speed) || DEFAULT_SPEED);
      const cut = sample.seconds > run.longest_sound_seconds;
      fill(
        element,
        h("div.row", {}, h("h2", {}, name(sample.id)), closer()),
        h("p.transcript", { dir: "auto" }, sample.text || h("span.quiet", {}, "No text")),
        sample.phonemes.length > 0 && h("p.phonemes", { dir: "ltr" }, byWord(sample.phonemes)),
        players.map((one) => one.element),
        cut && h("p.quiet", {}, `The sounds hold the first ${run.longest_sound_seconds} s.`),
        !sample.has_audio && h("p.quiet", {}, "This sample has no audio."),
        sampleFacts(sample, dataset),
      );
    });
  }

  return { element, show, close: () => (stop(), load(() => {})) };
}

// Every symbol is shown, and lines break between words.
function byWord(symbols) {
  const words = [[]];
  for (const symbol of symbols) {
    const isGap = WORD_GAPS.includes(symbol);
    words.at(-1).push(isGap ? h("bdi.gap", {}, symbol) : name(symbol));
    if (isGap) words.push([]);
  }
  return words.map((word) => h("span", {}, word));
}

function closer() {
  const onclick = () => location.assign(changed({ row: null, speed: null, of: null }));
  return h("button.close", { onclick, "aria-label": "Close the sample" }, "✕");
}

function playersFor(sample, path, speed) {
  const players = [];
  if (sample.has_audio) {
    const label = h("output");
    const tell = (value) => fill(label, `${Number(value).toFixed(2)}× speed`);
    const slider = h("input", {
      ...{ type: "range", min: 0.5, max: 2, step: 0.01, value: speed, "aria-label": "Speed" },
      oninput: () => tell(slider.value),
      onchange: () => players[1].load({ speed: slider.value }),
    });
    tell(speed);
    players.push(player("Original", `${path}/original.wav`, {}));
    players.push(player("Stretched", `${path}/stretched.wav`, { speed }, slider, label));
  }
  if (sample.has_codes) players.push(player("Decoded codes", `${path}/decoded.wav`, {}));
  return players;
}

function sampleFacts(sample, dataset) {
  const href = link("samples", { dataset: dataset || null, speaker: sample.speaker, row: sample.row });
  const spell = (value) => value != null && name(typeof value === "string" ? value : JSON.stringify(value));
  const others = ["language", "split", "recording", "position", "start", "end"].map((key) => [key, sample[key]]);
  return facts([
    ["speaker", sample.speaker && h("a", { href }, name(sample.speaker))],
    ["length", duration(sample.seconds) + (sample.frames ? `, ${count(sample.frames)} frames of codes` : "")],
    ["sample rate", sample.sample_rate && `${count(sample.sample_rate)} Hz`],
    ...[...others, ...Object.entries(sample.metadata ?? {})].map(([key, value]) => [key, spell(value) || null]),
  ]);
}
