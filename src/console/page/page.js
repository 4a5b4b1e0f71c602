// @ts-check
// Keeps the page current and the map usable by keyboard. The server makes all markup, and the page works without this.

const LEAST_PAUSE_MS = 1000;

/**
 * Edits `shown` until it equals `fresh`, so that focus, selection and what a person has unfolded stay.
 * @param {Node} shown
 * @param {Node} fresh
 */
function morph(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  const isTheirs = shown.hasAttribute("data-touched") &&
    shown.getAttribute("data-name") === fresh.getAttribute("data-name");
  for (
    const name of new Set([
      ...shown.getAttributeNames(),
      ...fresh.getAttributeNames(),
    ])
  ) {
    const value = fresh.getAttribute(name);
    if (
      value === shown.getAttribute(name) ||
      (isTheirs && ["open", "data-touched"].includes(name))
    ) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const [old, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
  wanted.forEach((child, index) => {
    if (index >= old.length) shown.append(child);
    else if (old[index].nodeName === child.nodeName) morph(old[index], child);
    else old[index].replaceWith(child);
  });
  old.slice(wanted.length).forEach((child) => child.remove());
}

/** @returns {Promise<boolean>} whether `towline ui` answered */
async function refresh() {
  try {
    const response = await fetch(location.href, {
      signal: AbortSignal.timeout(30_000),
    });
    const fresh = new DOMParser().parseFromString(
      await response.text(),
      "text/html",
    ).querySelector("main");
    const shown = document.querySelector("main");
    const target = document.activeElement?.getAttribute("href");
    if (shown && fresh) morph(shown, fresh);
    // The link that a person is on may have moved, and Enter must still lead where they meant.
    if (target && document.activeElement?.getAttribute("href") !== target) {
      [...document.links].find((link) => link.getAttribute("href") === target)
        ?.focus({ preventScroll: true });
    }
    return fresh !== null;
  } catch {
    return false;
  }
}

/** @param {boolean} isLive */
function showLiveness(isLive) {
  const [status, text] = [
    document.querySelector("#live"),
    isLive ? "Live" : "Stopped: towline ui has ended",
  ];
  if (status && status.textContent !== text) status.textContent = text;
  document.body.classList.toggle("stopped", !isLive);
}

/** A page that costs the hub more is asked for less often. */
async function follow() {
  showLiveness(true);
  for (let cost = 0;;) {
    await new Promise((resolve) =>
      setTimeout(resolve, Math.max(LEAST_PAUSE_MS, 4 * cost))
    );
    if (document.hidden) continue;
    const began = performance.now();
    showLiveness(await refresh());
    cost = Math.min(performance.now() - began, 5000);
  }
}

/**
 * The square that a key leads to.
 * @param {HTMLElement} from
 * @param {string} key
 * @returns {HTMLElement | undefined}
 */
function neighbour(from, key) {
  const all = [...document.querySelectorAll(".map a")].filter((square) =>
    square instanceof HTMLElement
  );
  const at = all.indexOf(from);
  /** @param {HTMLElement[]} beyond */
  const nearest = (beyond) => {
    const line = beyond.find((square) => square.offsetTop !== from.offsetTop)
      ?.offsetTop;
    /** @param {HTMLElement} square */
    const distance = (square) => Math.abs(square.offsetLeft - from.offsetLeft);
    return beyond.filter((square) => square.offsetTop === line).sort((a, b) =>
      distance(a) - distance(b)
    )[0];
  };
  /** @type {Record<string, HTMLElement | undefined>} */
  const targets = {
    ArrowLeft: all[at - 1],
    ArrowRight: all[at + 1],
    ArrowUp: nearest(all.slice(0, at).reverse()),
    ArrowDown: nearest(all.slice(at)),
    Home: all[0],
    End: all.at(-1),
  };
  return targets[key];
}

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (
    !(target instanceof HTMLElement) || target.matches("input") ||
    event.altKey || event.ctrlKey || event.metaKey
  ) {
    return;
  }
  const next = key === "/"
    ? document.querySelector("#selector")
    : target.matches(".map a") && neighbour(target, key);
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
});

document.addEventListener("click", ({ target }) => {
  if (target instanceof Element) {
    target.closest("summary")?.parentElement?.setAttribute("data-touched", "");
  }
});

follow();
