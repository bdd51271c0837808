// All that the page asks of the server goes through a loader, so one place knows what it waits for and what failed.

import { fill, h, problem } from "./dom.js";

const PATIENCE_MS = 1000;
const PROBE_MS = 1500;

// Each loader's newest task, until it succeeds.
const unfinished = new Set();

// Keeps only the newest of a series of tasks: starting one aborts the one before. `region` is dimmed meanwhile.
// A task that fails is run again on the user's next click, or by itself once a lost server is back.
export function loader(region, showFailure) {
  let newest;
  async function load(task) {
    load.cancel();
    const controller = new AbortController();
    const own = (newest = { since: Date.now(), again: () => load(task), cancel: load.cancel, controller });
    unfinished.add(own);
    region.setAttribute("aria-busy", true);
    try {
      await task(controller.signal);
      unfinished.delete(own);
    } catch (error) {
      if (controller.signal.aborted) return;
      own.error = error;
      showFailure(h("div.failure", {}, problem(error), isPassing(error) && h("button", { onclick: retryFailed }, "Try again")), error);
    }
    if (newest === own) region.removeAttribute("aria-busy");
    showWaiting();
  }
  load.cancel = () => {
    newest?.controller.abort();
    unfinished.delete(newest);
    region.removeAttribute("aria-busy");
  };
  return load;
}

const isPassing = ({ status }) => !(status < 500);

const each = (test, action) => [...unfinished].filter(test).forEach(action);

export const cancelAll = () => each(Boolean, (one) => one.cancel());

export const retryFailed = () => each((one) => one.error, (one) => one.again());

const clock = h("span");
const retryAll = () => each(Boolean, (one) => one.again());
const banner = h("div.waiting", { hidden: true }, h("progress"), clock, h("button", { onclick: retryAll }, "Ask again"));
document.body.append(banner);

function showWaiting() {
  const waited = Math.max(0, ...[...unfinished].filter((one) => !one.error).map((one) => Date.now() - one.since));
  banner.hidden = waited < PATIENCE_MS;
  if (!banner.hidden) fill(clock, `Waiting for the server, ${Math.floor(waited / 1000)} s`);
}

async function probe() {
  const isLost = (one) => one.error?.lost;
  if (![...unfinished].some(isLost)) return;
  const answer = await fetch("healthz", { signal: AbortSignal.timeout(PROBE_MS) }).catch(() => null);
  if (answer?.ok) each(isLost, (one) => one.again());
}

setInterval(showWaiting, PATIENCE_MS / 4);
setInterval(probe, PROBE_MS);
// A click that leads to the present address changes nothing, and must still be a new try.
addEventListener("click", ({ target }) => target.closest("a, button") && setTimeout(retryFailed));
addEventListener("keydown", ({ key, target }) => key === "Enter" && target.matches("input") && setTimeout(retryFailed));
