// Addresses are relative, so that the page also works under a gateway's path prefix.
const part = (id) => document.getElementById(id);
const MAX_TRIES = 6;
let current = new AbortController();
let token = "";

function say(text, failed = false) {
  part("status").textContent = text;
  part("status").classList.toggle("failed", failed);
}

async function ask(address, options = {}) {
  for (let tries = 1; ; tries++) {
    const reply = await fetch(address, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} });
    if (reply.headers.get("www-authenticate")?.includes("uavseg")) {
      token = prompt("This predictor needs its token:")?.trim();
      if (token) continue;
    }
    if (reply.status === 429 && tries < MAX_TRIES) {
      say("The predictor is busy. Trying again…");
      await new Promise((done) => setTimeout(done, 1000 * tries * reply.headers.get("retry-after")));
      continue;
    }
    const content = await reply.json().catch(() => null);
    if (reply.ok && content) return content;
    throw new Error(content?.error ?? `The endpoint answered ${reply.status}. Reload the page to sign in.`);
  }
}

const model = ask("v1/models").then(({ models: [name] }) => (part("model").textContent = name));
model.catch((error) => say(error.message, true));

function show(image, blob) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
}

function legendRow({ name, colour, share }) {
  const span = (className, textContent) => Object.assign(document.createElement("span"), { className, textContent });
  const row = document.createElement("li");
  row.append(span("swatch", ""), span("name", name), span("share", `${(100 * share).toFixed(1)}%`));
  row.firstChild.style.background = `rgb(${colour.join()})`;
  return row;
}

async function segment(file) {
  if (!file) return;
  current.abort();
  const { signal } = (current = new AbortController());
  part("result").hidden = true;
  say(`Segmenting ${file.name}…`);
  try {
    const address = `v1/models/${encodeURIComponent(await model)}:predict?output=mask,shares`;
    const result = await ask(address, { method: "POST", body: file, signal });
    const png = Uint8Array.from(atob(result.mask.b64), (letter) => letter.charCodeAt(0));
    show(part("mask"), new Blob([png], { type: "image/png" }));
    show(part("photo"), file);
    part("download").href = part("mask").src;
    part("download").download = `${file.name.replace(/\.[^.]*$/, "")}-mask.png`;
    part("legend").replaceChildren(...result.shares.map(legendRow));
    part("version").textContent = `Version ${result.model_version}`;
    part("result").hidden = false;
    say(file.name);
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
  }
}

const applyOpacity = () => (part("mask").style.opacity = part("opacity").value / 100);
applyOpacity();
part("opacity").oninput = applyOpacity;
part("photo").onerror = () => say("This browser cannot show the photo itself, so here is its mask alone.");
part("file").onchange = ({ target }) => {
  segment(target.files[0]);
  target.value = "";
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  segment(event.dataTransfer.files[0]);
};
