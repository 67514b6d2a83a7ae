// Rewrites the server's UTC times in the reader's zone and language.
const format = (options) => new Intl.DateTimeFormat(undefined, options);
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
const DAY = { month: "short", day: "numeric" };
const formats = {
  today: format(CLOCK),
  thisYear: format({ ...DAY, ...CLOCK }),
  otherYear: format({ year: "numeric", ...DAY, ...CLOCK }),
  withZone: format({ ...DAY, ...CLOCK, timeZoneName: "short" }),
};

function formatFor(element, at, now) {
  if ("zone" in element.dataset) return formats.withZone;
  if (at.toDateString() === now.toDateString()) return formats.today;
  return at.getFullYear() === now.getFullYear() ? formats.thisYear : formats.otherYear;
}

export function localizeTimes(page) {
  const now = new Date(page.getElementById("main").dataset.now ?? Date.now());
  for (const element of page.querySelectorAll("time")) {
    const at = new Date(element.dateTime);
    if (isNaN(at)) continue;
    element.title = element.textContent;
    element.textContent = formatFor(element, at, now).format(at);
  }
}
