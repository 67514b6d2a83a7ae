// Fetches the page again every few seconds, and greys it whenever its figures are not current.
import { localizeTimes } from "./times.js";
import { morphInPlace } from "./in-place.js";

const EVERY_MS = 5000;
const OLD_AFTER_MS = 12000;
const PATIENCE_MS = 20000;
const SILENT = "The dashboard is not answering. It is being tried again.";

const banner = document.getElementById("offline");
let readAt = Date.now();
let triedAt = readAt;
let isFetching = false;
let title = document.title;

function markOld(reason) {
  const text = `These figures are old. ${reason}`;
  document.documentElement.classList.add("old");
  document.title = "Not current · acctsched";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = false;
}

function markCurrent() {
  document.documentElement.classList.remove("old");
  document.title = title;
  banner.hidden = true;
}

async function update() {
  const askedAt = Date.now();
  // The address is rebuilt because fetch refuses a location.href that holds a password.
  const response = await fetch(location.origin + location.pathname + location.search, {
    headers: { "X-Update": "1" },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main[data-live]")) {
    return markOld(`The dashboard answered with status ${response.status}. Reload the page.`);
  }
  localizeTimes(page);
  const refusal = page.getElementById("refusal");
  if (refusal && !document.getElementById("refusal")) {
    // What the reader was looking at stays, in grey.
    const [heading, reason] = refusal.children;
    return markOld(`${heading.textContent}: ${reason.textContent}`);
  }
  morphInPlace(["state", "main"], page);
  [readAt, title] = [askedAt, page.title];
  if (!document.hidden && Date.now() - readAt <= OLD_AFTER_MS) markCurrent();
}

// This goes by the wall clock, as timers stand still while a computer sleeps.
async function check() {
  if (document.hidden) return markOld("They are read again when this tab is shown.");
  if (banner.hidden && Date.now() - readAt > OLD_AFTER_MS) markOld("Newer ones are on their way.");
  if (isFetching || Math.abs(Date.now() - triedAt) < EVERY_MS) return;
  [isFetching, triedAt] = [true, Date.now()];
  await update().catch(() => markOld(SILENT));
  isFetching = false;
}

localizeTimes(document);
if (document.querySelector("main[data-live]")) {
  setInterval(check, 500);
  document.addEventListener("visibilitychange", () => {
    triedAt = 0;
    check();
  });
}
