// What each rank gets at a step: every item as a bar, so that padding, prompts and stretches show at a glance.

import { get, newest } from "./api.js";
import { count, counted, duration, fill, h, name, percent, problem, width } from "./dom.js";
import { changed, current, replace } from "./route.js";
import { samplePanel } from "./sample.js";

const RANKS_A_PAGE = 16;

export function stepsView(run) {
  const [status, ranks, pages] = [h("div.status", { role: "status" }), h("div.ranks"), h("div.pages")];
  const panel = samplePanel(run);
  const load = newest((error) => (fill(status, problem(error)), fill(ranks), fill(pages)));
  let loaded;

  const number = (key, limits, resets) =>
    h("input", { type: "number", ...limits, onchange: ({ target }) => replace({ [key]: target.value, ...resets }) });
  const inputs = {
    world_size: number("world_size", { min: 1, max: run.max_world_size }, { step: null, first_rank: null }),
    epoch: number("epoch", { min: 0 }, { step: null }),
    step: number("step", { min: 0 }),
  };
  const oninput = () => replace({ step: slider.value });
  const slider = h("input", { type: "range", min: 0, max: 0, "aria-label": "Step in the epoch", oninput });
  const labelled = (label, input) => h("label", {}, h("span.quiet", {}, label), input);
  const controls = [labelled("Ranks", inputs.world_size), labelled("Epoch", inputs.epoch), labelled("Step", inputs.step)];

  function show(at) {
    load(async (signal) => {
      const path = [at.world_size, at.epoch, at.step].map(encodeURIComponent).join("/");
      const step = await get(`api/steps/${path}`, { first_rank: at.first_rank }, signal);
      slider.max = inputs.step.max = step.steps - 1;
      slider.value = at.step;
      const longest = Math.max(...step.ranks.map((batch) => batch.longest));
      fill(status, describe(step, at));
      fill(ranks, step.ranks.map((batch) => rankCard(batch, longest, step.frame_rate)));
      fill(pages, pager(Number(at.first_rank), Number(at.world_size)));
      markChosen();
    });
  }

  function markChosen() {
    const { row, of = "0" } = current().params;
    for (const item of ranks.querySelectorAll("[data-row]")) {
      item.setAttribute("aria-current", item.dataset.row === row && item.dataset.of === of);
    }
  }

  const planner = h("section.finder", {}, h("div.row.controls", {}, controls, slider), status, ranks, pages);
  return {
    element: h("div.split.wide", {}, planner, panel.element),
    update(params) {
      const { world_size = run.world_size, epoch = 0, step = 0, first_rank = 0 } = params;
      const at = { world_size, epoch, step, first_rank };
      for (const [key, input] of Object.entries(inputs)) input.value = at[key];
      if (loaded === undefined) fill(status, "Planning the epoch…");
      if (loaded !== JSON.stringify(at)) show(at);
      loaded = JSON.stringify(at);
      markChosen();
      panel.show(Number(params.of) || 0, params.row, params.speed);
    },
    close: () => (load(() => {}), panel.close()),
  };
}

function describe(step, at) {
  const key = (kind, label) => h("span.key", {}, h(`i.${kind}`), label);
  const padding = percent(1 - step.frames / step.padded_frames);
  return [
    h("span", {}, `Step ${count(Number(at.step))} of ${count(step.steps)}: ${counted(step.samples, "sample")}, `,
      `${duration(step.frames / step.frame_rate)}, ${padding} padding`),
    h("span.keys", {}, key("prompt", "prompt"), key("target", "sample"), key("stretched", "stretched"), key("padding", "padding")),
  ];
}

function rankCard(batch, longest, frameRate) {
  const open = (item, row, speed) => ({
    "data-row": row,
    "data-of": item.dataset,
    onclick: () => location.assign(changed({ of: item.dataset || null, row, speed })),
  });
  const part = (frames) => ({ style: { width: width(frames / batch.longest) } });
  const line = (item) => {
    const speed = item.speed === 1 ? null : item.speed.toFixed(3);
    const notes = [duration(item.frames / frameRate), speed && `${speed}× speed`, item.repeated && "repeated"];
    const title = [item.id, ...notes].filter(Boolean).join(", ");
    const prompted = item.prompt_row !== null;
    return h(
      "div.item",
      { style: { width: width(batch.longest / longest) } },
      prompted && h("button.prompt", { ...open(item, item.prompt_row), ...part(item.prompt_frames), title: `The prompt of ${item.id}` }),
      h(
        speed ? "button.stretched" : "button.target",
        { ...open(item, item.row, speed), ...part(item.frames - (prompted ? item.prompt_frames : 0)), title },
        item.repeated && "↻ ",
        name(item.id),
      ),
    );
  };
  const unlisted = batch.size - batch.items.length;
  return h(
    "section.card.rank",
    {},
    h("div.row", {}, h("h2", {}, `Rank ${batch.rank}`), h("span.quiet", {}, `${count(batch.size)} × ${count(batch.longest)} frames`)),
    h("div.items", {}, batch.items.map(line)),
    unlisted > 0 && h("p.quiet", {}, `and ${count(unlisted)} more`),
  );
}

function pager(first, worldSize) {
  if (worldSize <= RANKS_A_PAGE) return [];
  const button = (label, to, disabled) => h("button", { disabled, onclick: () => replace({ first_rank: to }) }, label);
  return [
    button("Earlier ranks", Math.max(first - RANKS_A_PAGE, 0), first === 0),
    h("span.quiet", {}, `Ranks ${count(first)} to ${count(Math.min(first + RANKS_A_PAGE, worldSize) - 1)}`),
    button("Later ranks", first + RANKS_A_PAGE, first + RANKS_A_PAGE >= worldSize),
  ];
}
