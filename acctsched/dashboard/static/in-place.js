// Morphs a fresh copy of the page into this one, without moving what the reader is on.
const POINTABLE = "main :is(a, button, input, summary, pre, [data-rows] > *)";

let pointerIsLatest = false;
addEventListener("pointermove", () => (pointerIsLatest = true));
addEventListener("keydown", () => (pointerIsLatest = false));
addEventListener("focusin", () => (pointerIsLatest = false));

// What the reader points at, has focused, has selected or has opened, the latest first.
function attended() {
  const main = document.getElementById("main");
  const selection = getSelection();
  // A touch leaves :hover behind it, so only a real pointer counts.
  const canHover = matchMedia("(hover: hover)").matches;
  const pointed = canHover ? [...document.querySelectorAll(`${POINTABLE}:hover`)].at(-1) : null;
  const selected = selection.isCollapsed ? [] : [selection.anchorNode, selection.focusNode];
  const own = [document.activeElement, ...selected.map(elementOf)];
  const found = pointerIsLatest ? [pointed, ...own] : [...own, pointed];
  found.push(...main.querySelectorAll("details[open]"));
  return found.filter((each) => each && each !== main && main.contains(each));
}

function elementOf(node) {
  return node instanceof Element ? node : node.parentElement;
}

// In a list that the reader is on, rows keep their order and new ones go last. Down to the
// reader's row, one that has left the list stays, greyed.
function holdOrder(list, freshList, elements) {
  const rows = [...list.children];
  const last = rows.findLastIndex((row) => elements.some((each) => row.contains(each)));
  if (last < 0) return;
  const fresh = new Map([...freshList.children].map((row) => [row.id, row]));
  const kept = rows.map((row, index) => fresh.get(row.id) ?? (index <= last && asGone(row)));
  freshList.replaceChildren(...new Set([...kept.filter(Boolean), ...fresh.values()]));
}

function asGone(row) {
  const copy = row.cloneNode(true);
  copy.classList.add("gone");
  return copy;
}

// Only the part of a text that differs is replaced, so that a selection in the rest survives.
function editText(node, text) {
  const old = node.data;
  const most = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === text[start]) start++;
  while (end < most - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

// What has data-keep is never updated, and what has data-still is not while the reader is on it.
function callbacksFor(elements) {
  const still = new Set(elements.map((each) => each.closest("[data-still]")));
  return {
    beforeNodeMorphed(old, fresh) {
      if (old instanceof Text && old.data !== fresh.data) editText(old, fresh.data);
      return !old.hasAttribute?.("data-keep") && !still.has(old);
    },
    beforeAttributeUpdated: (name) => name !== "open",
  };
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// Scrolls so that the element is where it was. Where the page ends too soon, it is padded.
function pin(element, top) {
  const drift = () => element.getBoundingClientRect().top - top;
  scrollBy(0, drift());
  if (drift() <= -1) document.body.style.setProperty("--above", `${-drift()}px`);
  if (drift() >= 1) {
    document.body.style.minHeight = `${scrollY + drift() + innerHeight}px`;
    scrollBy(0, drift());
  }
}

export function morphInPlace(ids, page) {
  const elements = attended();
  const anchors = elements.filter(isOnScreen).map((each) => [each, each.getBoundingClientRect().top]);
  for (const list of document.querySelectorAll("[data-rows]")) {
    const freshList = page.getElementById(list.id);
    if (freshList) holdOrder(list, freshList, elements);
  }
  const callbacks = callbacksFor(elements);
  for (const id of ids) {
    Idiomorph.morph(document.getElementById(id), page.getElementById(id), { callbacks });
  }
  document.body.style.removeProperty("--above");
  document.body.style.removeProperty("min-height");
  const anchor = anchors.find(([element]) => element.isConnected);
  if (anchor) pin(...anchor);
}
