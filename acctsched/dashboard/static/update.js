// Refetches the page and swaps its live parts, keeping the selection, focus and open tracebacks.
const EVERY_MS = 5000;
const PATIENCE_MS = 20000;

function swap(old, fresh) {
  const selection = getSelection();
  if (!selection.isCollapsed && old.contains(selection.anchorNode)) return;
  if (old.isEqualNode(fresh)) return;
  // An open traceback stays open, scrolled to where its reader left it.
  const opened = [...old.querySelectorAll("details[open]")].map((each) => [
    each.id,
    each.querySelector("pre")?.scrollLeft,
  ]);
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  old.replaceWith(fresh);
  for (const [id, left] of opened) {
    const details = document.getElementById(id);
    details?.setAttribute("open", "");
    details?.querySelector("pre")?.scrollTo({ left });
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function update() {
  // The address is rebuilt because fetch refuses a location.href that holds a password.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [old, fresh] = [document, page].map((each) => each.querySelector("main[data-view]"));
  if (!fresh) throw new Error(`The dashboard answered ${response.status}.`);
  document.title = page.title;
  if (old.dataset.view !== fresh.dataset.view) return old.replaceWith(fresh);
  for (const part of old.querySelectorAll("[data-live]")) swap(part, page.getElementById(part.id));
}

async function keepUpdating() {
  if (!document.hidden) {
    const answered = await update().then(() => true, () => false);
    document.getElementById("offline").hidden = answered;
  }
  setTimeout(keepUpdating, EVERY_MS);
}

setTimeout(keepUpdating, EVERY_MS);
