// Asking the server, and reporting what goes wrong.

export const $ = (selector) => document.querySelector(selector);

export function showFault(words) {
  $("#fault").hidden = !words;
  $("#fault span").textContent = words;
}

/** The response, or an error with the server's own words. */
export async function request(path, signal) {
  const response = await fetch(path, { signal }).catch(() => {
    throw new Error("The viewer does not answer. It may have been ended.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function ask(path, query = {}) {
  return (await request(`${path}?${new URLSearchParams(query)}`)).json();
}

/** Wrap a task so that one call runs at a time, and only the newest of the others follows it. */
export function newestOnly(task) {
  let isRunning = false, next = null;
  return async (...given) => {
    next = given;
    if (isRunning) return;
    for (isRunning = true; next; ) {
      const current = next;
      next = null;
      await task(...current).catch((error) => showFault(error.message));
    }
    isRunning = false;
  };
}

/** The changes of the picture that have been asked for, and have not reached it yet. */
export const changes = new Set();

/** As `newestOnly`, for such a change. The page counts as busy meanwhile. */
export function changing(task) {
  return newestOnly(async (...given) => {
    changes.add(task);
    $("main").ariaBusy = true;
    await task(...given).finally(() => changes.delete(task));
  });
}

export function fillList(list, lines) {
  const item = (line) => Object.assign(document.createElement("li"), { textContent: line });
  list.replaceChildren(...lines.map(item));
}
