// Reloads the page's contents every 5 seconds. Everything else works without scripts.

const live = document.getElementById("live");

function isInUse() {
  return document.hidden
    || String(getSelection()) !== ""
    || document.querySelector("main :is(:focus-visible, :popover-open, :active, .plot:hover)")
    || [...document.querySelectorAll("pre, .charts")].some((box) => box.scrollTop || box.scrollLeft);
}

async function refresh() {
  try {
    const response = await fetch(location.origin + location.pathname + location.search,
                                 { signal: AbortSignal.timeout(10000) });
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!isInUse()) document.querySelector("main").replaceWith(page.querySelector("main"));
    return "Live";
  } catch {
    return "Offline";
  }
}

function show(state) {
  live.textContent = live.dataset.state = state;
  live.ariaPressed = state !== "Frozen";
}

async function tick() {
  if (live.dataset.state !== "Frozen" && !isInUse()) {
    const state = await refresh();
    if (live.dataset.state !== "Frozen") show(state);
  }
  setTimeout(tick, 5000);
}

if (live) {
  live.hidden = false;
  live.addEventListener("click", () => show(live.dataset.state === "Frozen" ? "Live" : "Frozen"));
  show("Live");
  setTimeout(tick, 5000);
}
