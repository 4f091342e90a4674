// The contact sheet. A card opens its photo under its mask, each from its own file and so at full resolution.
const part = (id) => document.getElementById(id);
const dialog = document.querySelector("dialog");

async function loadPicture(src) {
  const image = element("img", { src, alt: "" });
  await new Promise((done) => (image.onload = image.onerror = done));
  return image;
}

async function openCard(link) {
  const [width, height] = JSON.parse(link.dataset.size);
  const thumbnail = link.querySelector("img");
  const layers = link.dataset.photo ? await Promise.all([link.dataset.photo, link.href].map(loadPicture)) : [];
  // The photo may have moved, or have been replaced.
  const isWhole = layers.length > 0 && layers.every((each) => each.width === width && each.height === height);
  part("layers").replaceChildren(...(isWhole ? layers : [thumbnail.cloneNode()]));
  part("layers").style = `--aspect: ${width / height}`;
  part("name").textContent = thumbnail.alt;
  part("mask").href = link.href;
  part("small").hidden = isWhole;
  toggle(part("tint"), true, isWhole, (isOn) => (layers[1].hidden = !isOn));
  toggle(part("full"), false, isWhole, (isOn) => (part("layers").style.width = isOn ? `${width}px` : ""));
  dialog.showModal();
}

function toggle(button, isOn, isOffered, apply) {
  button.hidden = !isOffered;
  button.ariaPressed = isOn;
  button.onclick = () => {
    isOn = !isOn;
    button.ariaPressed = isOn;
    apply(isOn);
  };
}

for (const link of document.querySelectorAll("[data-photo]")) {
  link.onclick = (event) => {
    event.preventDefault();
    openCard(link);
  };
}
part("close").onclick = () => dialog.close();
