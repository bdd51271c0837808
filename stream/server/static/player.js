// A sound with its spectrogram. It is fetched rather than linked, since an audio element can't send the token.

import { request } from "./api.js";
import { fill, h, width } from "./dom.js";
import { loader } from "./loading.js";
import { drawSpectrogram, readWav } from "./spectrogram.js";

export function player(title, path, query, ...controls) {
  const canvas = h("canvas", { role: "img", "aria-label": `${title}: mel spectrogram` });
  const [cursor, axis, message] = [h("i.cursor"), h("div.axis"), h("div.message")];
  const time = h("span.time");
  const audio = h("audio", { onplay, onpause: tell, onended: tell, onseeked: tell, onloadedmetadata: tell });
  const toggle = () => (audio.paused ? audio.play().catch(() => {}) : audio.pause());
  const button = h("button.play", { disabled: true, onclick: toggle, "aria-label": `Play: ${title}` });
  const picture = h("div.picture", { onclick: seek }, canvas, axis, cursor, message);
  const element = h("figure.player", {}, h("figcaption", {}, button, h("b", {}, title), controls, time), picture, audio);
  const fetching = loader(canvas, (failure) => {
    element.classList.add("failed");
    unload();
    button.disabled = true;
    fill(message, failure);
  });

  function onplay() {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
    follow();
  }

  function follow() {
    tell();
    if (!audio.paused) requestAnimationFrame(follow);
  }

  function tell() {
    if (!audio.duration) return;
    button.setAttribute("aria-pressed", !audio.paused);
    cursor.hidden = audio.ended || !audio.currentTime;
    cursor.style.left = width(audio.currentTime / audio.duration);
    fill(time, `${audio.currentTime.toFixed(1)} / ${audio.duration.toFixed(1)} s`);
  }

  function seek(event) {
    if (button.disabled || !audio.duration) return;
    const { left, width: across } = picture.getBoundingClientRect();
    audio.currentTime = ((event.clientX - left) / across) * audio.duration;
    if (audio.paused) toggle();
  }

  function unload() {
    audio.pause();
    URL.revokeObjectURL(audio.src);
  }

  function load(wanted) {
    fetching(async (signal) => {
      fill(message, "Loading…");
      const bytes = await (await request(path, wanted, signal)).arrayBuffer();
      unload();
      audio.src = URL.createObjectURL(new Blob([bytes], { type: "audio/wav" }));
      const marks = drawSpectrogram(canvas, readWav(bytes));
      fill(axis, marks.map(([label, share]) => h("span", { style: { bottom: width(share) } }, label)));
      fill(message);
      element.classList.remove("failed");
      button.disabled = false;
    });
  }

  cursor.hidden = true;
  load(query);
  return { element, load, close: () => (fetching.cancel(), unload()) };
}
