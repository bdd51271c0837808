// All that the page shows follows from the address, so any view can be bookmarked or sent to someone.

import { queryOf } from "./api.js";

export function current() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

export const link = (view, params) => `#${view}${queryOf(params)}`;

// A link to the present view with some parameters changed. Null removes one.
export const changed = (changes) => link(current().view, { ...current().params, ...changes });

// Typing and dragging replace the address, so that Back isn't filled with every step of them.
export const replace = (changes) => location.replace(changed(changes));
