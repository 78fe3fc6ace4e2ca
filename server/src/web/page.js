// Refreshes a live page in place, and adds keyboard shortcuts. The pages work without this.
"use strict";

// A page that is slow to make is asked for less often, so that it takes at most this share of the time.
const BUSY_SHARE = 0.1;
const PATIENCE_MS = 60000;
// A page that has not been refreshed for this long says so.
const PAUSE_MS = 60000;
const FOCUSABLE = "a[href], summary, [tabindex]";

const main = () => document.querySelector("main");

function say(words) {
  const trouble = document.getElementById("trouble");
  trouble.textContent = words;
  trouble.hidden = !words;
}

// The user is typing or copying, and a refresh would undo that.
function isInUse() {
  return main().querySelector("details[open]") || !getSelection().isCollapsed;
}

// A grid is one stop for the Tab key, and the arrow keys move within it.
function prepare() {
  for (const grid of document.querySelectorAll("[data-grid]")) {
    grid.querySelectorAll("a[href]").forEach((link, position) => {
      link.tabIndex = position === 0 ? 0 : -1;
    });
  }
  for (const box of document.querySelectorAll("[data-from-right]")) {
    box.scrollLeft = box.scrollWidth;
  }
}

function replace(fresh) {
  const focused = [...main().querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const offsets = [...main().querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  main().replaceWith(fresh);
  prepare();
  fresh.querySelectorAll(".scroll").forEach((box, position) => {
    box.scrollLeft = offsets[position] ?? box.scrollLeft;
  });
  fresh.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

let loadedAt = new Date();

async function refresh() {
  const began = performance.now();
  if (document.hidden || isInUse()) {
    if (new Date() - loadedAt > PAUSE_MS) {
      say(`Paused while this page is hidden, or has text selected or a form open. It is from ${loadedAt.toLocaleTimeString()}.`);
    }
  } else {
    const stale = `Stale. This page is from ${loadedAt.toLocaleTimeString()}`;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.querySelector("main[data-refresh]");
      if (fresh) {
        replace(fresh);
        document.title = page.title;
        loadedAt = new Date();
        say("");
      } else {
        say(`${stale}, and the server now answers with status ${response.status}. Load it again.`);
      }
    } catch {
      say(`${stale}, and the server does not answer. Check that madsweep is running.`);
    }
  }
  schedule(performance.now() - began);
}

function schedule(tookMs) {
  const seconds = Number(main().dataset.refresh);
  if (seconds) {
    setTimeout(refresh, Math.max(seconds * 1000, tookMs / BUSY_SHARE));
  }
}

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// The nearest link of the grid in a direction. One in the same row or column is preferred.
function neighbour(link, grid, [right, down]) {
  const centre = (element) => {
    const box = element.closest("td, th, li").getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2];
  };
  const [x, y] = centre(link);
  let best = null;
  let least = Infinity;
  for (const other of grid.querySelectorAll("a[href]")) {
    const [otherX, otherY] = centre(other);
    const ahead = (otherX - x) * right + (otherY - y) * down;
    const distance = ahead + 100 * Math.abs((otherX - x) * down + (otherY - y) * right);
    if (ahead > 1 && distance < least) {
      best = other;
      least = distance;
    }
  }
  return best;
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input")) {
    return;
  }
  const grid = event.target.closest("[data-grid]");
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("search")?.focus();
  } else if (grid && event.key in DIRECTIONS) {
    event.preventDefault();
    neighbour(event.target, grid, DIRECTIONS[event.key])?.focus();
  }
});

// The style sheet shows this only if the next page is slow to come.
addEventListener("beforeunload", () => document.body.classList.add("loading"));
addEventListener("pageshow", () => document.body.classList.remove("loading"));
addEventListener("keyup", (event) => event.key === "Escape" && document.body.classList.remove("loading"));

prepare();
schedule(performance.now());
