const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function ask(method, url) {
  const response = await fetch(url, { method }).catch(() => null);
  if (response?.ok) return response;
  const body = await response?.json().catch(() => null);
  throw new Error(body?.detail ?? "The server is not answering.");
}

async function updatePage() {
  const html = await ask("GET", location.href).then((response) => response.text()).catch(() => null);
  document.getElementById("offline").hidden = html !== null;
  const latest = new DOMParser().parseFromString(html ?? "", "text/html");
  for (const part of latest.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(part.id);
    if (shown && !shown.isEqualNode(part)) shown.replaceChildren(...part.childNodes);
  }
}

async function syncNow(button) {
  const url = `/customers/${button.dataset.sync}/sync`;
  const output = button.parentElement.querySelector("output");
  const say = (textContent, className = "") => Object.assign(output, { textContent, className });

  button.disabled = true;
  say("Syncing…");
  try {
    const startsAt = new Date((await (await ask("POST", url)).json()).starts_at);
    if (startsAt - Date.now() > 5000) say(`The sync will start at ${startsAt.toLocaleString()}.`);
    let progress;
    for (let wait = 100; !progress?.done; wait = Math.min(2 * wait, 2000)) {
      await sleep(wait);
      progress = await (await ask("GET", url)).json();
    }
    if (progress.error) say(`The sync failed. ${progress.error}`, "bad");
    else say("The sync is done.", "good");
  } catch (error) {
    say(error.message, "bad");
  }
  button.disabled = false;
  await updatePage();
}

async function reconnect(button) {
  const id = button.dataset.reconnect;
  await ask("POST", `/customers/${id}/reconnect`).catch((error) => alert(error.message));
  document.querySelector(`#customer-${id} output`)?.replaceChildren();
  await sleep(300);
  await updatePage();
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.sync) syncNow(target);
  if (target.dataset.reconnect) reconnect(target);
});

while (true) {
  await sleep(2000);
  if (!document.hidden) await updatePage();
}
