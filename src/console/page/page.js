// @ts-check
// Keeps the page current, and makes the health map usable by keyboard. The
// server makes all the markup, and the page also works without this script.

const MIN_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 20_000;
/** The pause after a refresh is this many times as long as the refresh took. */
const PAUSE_FACTOR = 4;
const FETCH_TIMEOUT_MS = 30_000;
/** Marks a `details` element that the reader has folded or unfolded. */
const TOGGLED_BY_READER = "data-toggled";

/**
 * Edits `shown` until it equals `fresh`. Unlike replacing it, this keeps the
 * focus, the selection and whatever the reader has unfolded.
 * @param {Node} shown
 * @param {Node} fresh
 */
function updateNode(shown, fresh) {
  if (shown instanceof Element && fresh instanceof Element) {
    updateAttributes(shown, fresh);
    updateChildren(shown, fresh);
  } else if (shown.nodeValue !== fresh.nodeValue) {
    shown.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateAttributes(shown, fresh) {
  const names = new Set([
    ...shown.getAttributeNames(),
    ...fresh.getAttributeNames(),
  ]);

  // The reader's choice holds as long as the element is about the same thing.
  const isSameSubject =
    shown.getAttribute("data-name") === fresh.getAttribute("data-name");
  if (isSameSubject && shown.hasAttribute(TOGGLED_BY_READER)) {
    names.delete("open");
    names.delete(TOGGLED_BY_READER);
  }

  for (const name of names) {
    const value = fresh.getAttribute(name);
    if (value === null) {
      shown.removeAttribute(name);
    } else if (value !== shown.getAttribute(name)) {
      shown.setAttribute(name, value);
    }
  }
}

/**
 * Matches the children of the two elements by their positions.
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateChildren(shown, fresh) {
  // The lists are copied, because moving a node changes the live ones.
  const shownChildren = [...shown.childNodes];
  const freshChildren = [...fresh.childNodes];

  for (const [index, freshChild] of freshChildren.entries()) {
    const shownChild = shownChildren.at(index);
    if (!shownChild) {
      shown.append(freshChild);
    } else if (shownChild.nodeName === freshChild.nodeName) {
      updateNode(shownChild, freshChild);
    } else {
      shownChild.replaceWith(freshChild);
    }
  }
  for (const extraChild of shownChildren.slice(freshChildren.length)) {
    extraChild.remove();
  }
}

/**
 * Fetches this page again.
 * @returns {Promise<Element | null>} its `main` element, or null if
 * `towline ui` did not answer with one
 */
async function fetchMain() {
  try {
    const signal = AbortSignal.timeout(FETCH_TIMEOUT_MS);
    const response = await fetch(location.href, { signal });
    const html = await response.text();
    const page = new DOMParser().parseFromString(html, "text/html");
    return page.querySelector("main");
  } catch {
    return null;
  }
}

/** Returns where the link that has the focus leads, if a link has it. */
function focusedHref() {
  return document.activeElement?.getAttribute("href");
}

/** @param {Element} fresh the `main` element that was just fetched */
function showMain(fresh) {
  const hrefBefore = focusedHref();
  const shown = document.querySelector("main");
  if (shown) updateNode(shown, fresh);

  // The focused link may have moved, and Enter must still lead where the reader
  // meant to go.
  if (hrefBefore && focusedHref() !== hrefBefore) {
    const movedLink = [...document.links].find((link) =>
      link.getAttribute("href") === hrefBefore
    );
    movedLink?.focus({ preventScroll: true });
  }
}

/** @param {boolean} isLive whether `towline ui` still answers */
function showLiveness(isLive) {
  const status = document.querySelector("#live");
  const text = isLive ? "Live" : "Stopped: towline ui has ended";
  // A screen reader announces every change, so the same text is not set again.
  if (status && status.textContent !== text) status.textContent = text;
  document.body.classList.toggle("stopped", !isLive);
}

/** @param {number} milliseconds */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Refreshes the page for as long as it is open, except while it is hidden. A
 * page that takes the hub longer is asked for less often.
 */
async function keepRefreshing() {
  showLiveness(true);
  let pauseMs = MIN_PAUSE_MS;
  while (true) {
    await sleep(pauseMs);
    if (document.hidden) continue;

    const started = performance.now();
    const fresh = await fetchMain();
    if (fresh) showMain(fresh);
    showLiveness(fresh !== null);

    const wantedPauseMs = PAUSE_FACTOR * (performance.now() - started);
    pauseMs = Math.min(Math.max(wantedPauseMs, MIN_PAUSE_MS), MAX_PAUSE_MS);
  }
}

/**
 * Returns the square in the next line that is horizontally closest to `current`.
 * @param {HTMLElement} current
 * @param {HTMLElement[]} squares those in the direction to move, nearest first
 * @returns {HTMLElement | undefined}
 */
function closestInNextLine(current, squares) {
  const firstInNextLine = squares.find((square) =>
    square.offsetTop !== current.offsetTop
  );
  const nextLine = squares.filter((square) =>
    square.offsetTop === firstInNextLine?.offsetTop
  );

  /** @param {HTMLElement} square */
  const distance = (square) => Math.abs(square.offsetLeft - current.offsetLeft);
  nextLine.sort((a, b) => distance(a) - distance(b));
  return nextLine[0];
}

/**
 * Returns the square of the health map that a key leads to, if there is one.
 * @param {HTMLElement} current
 * @param {string} key
 * @returns {HTMLElement | undefined}
 */
function squareForKey(current, key) {
  const squares = [...document.querySelectorAll(".map a")].filter((square) =>
    square instanceof HTMLElement
  );
  const index = squares.indexOf(current);
  switch (key) {
    case "ArrowLeft":
      return squares[index - 1];
    case "ArrowRight":
      return squares[index + 1];
    case "ArrowUp":
      return closestInNextLine(current, squares.slice(0, index).reverse());
    case "ArrowDown":
      return closestInNextLine(current, squares.slice(index));
    case "Home":
      return squares[0];
    case "End":
      return squares.at(-1);
    default:
      return undefined;
  }
}

/**
 * Moves the focus: `/` leads to the label filter, and arrows move in the map.
 * @param {KeyboardEvent} event
 */
function handleShortcut(event) {
  const focused = event.target;
  if (!(focused instanceof HTMLElement) || focused.matches("input")) return;
  if (event.altKey || event.ctrlKey || event.metaKey) return;

  let next;
  if (event.key === "/") {
    next = document.querySelector("#selector");
  } else if (focused.matches(".map a")) {
    next = squareForKey(focused, event.key);
  }
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}

/**
 * Notes that the reader has folded or unfolded something, so that a refresh
 * does not undo it.
 * @param {MouseEvent} event
 */
function rememberToggle(event) {
  if (!(event.target instanceof Element)) return;
  const details = event.target.closest("summary")?.parentElement;
  details?.setAttribute(TOGGLED_BY_READER, "");
}

document.addEventListener("keydown", handleShortcut);
document.addEventListener("click", rememberToggle);
keepRefreshing();
