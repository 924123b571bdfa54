// Opening a dataset and a split. The form stays open to typing all the while, since a download can take minutes.

import { askLatest, cancel } from "./api.js";
import { $, button, fault, fillSelect, note, rowCount } from "./dom.js";
import { draft, edits, isUnsaved, keyOf, showBoxError, showTemplate } from "./form.js";
import { showInserts } from "./inserts.js";
import { catchUp, firstTemplate, listing, NO_LISTING, showListing } from "./library.js";
import { forgetRows, NEW_TEMPLATE, place } from "./place.js";
import { refreshPreview } from "./preview.js";
import { showTries } from "./tries.js";

let toDownload = [];  // The splits that are not in the data folder.

export async function openDataset(name) {
  const isOther = name !== place.dataset;
  if (isOther) leaveFor(name);
  const [opened, known] = [place.opened, listing];
  showWaiting(note(`Opening ${name}...`));
  const answer = await askLatest("templates", { dataset: name }, "dataset");
  if (!answer) return;
  if (answer.error) return showFailure(answer.error, () => openDataset(name));
  toDownload = answer.to_download;
  if (listing === known) showListing(answer);  // Otherwise a save has brought a later one.
  if (isOther && !isUnsaved() && place.opened === opened) showTemplate(firstTemplate());
  else catchUp();
  if (!answer.splits.includes(place.split)) place.split = answer.splits[0];
  fillSelect("split", answer.splits.map((split) => [split, split]), place.split);
  await openSplit();
}

function leaveFor(name) {
  const isCarried = !place.dataset && isUnsaved();  // What was typed before there was any dataset.
  if (isCarried) delete edits()[keyOf(NEW_TEMPLATE)];
  Object.assign(place, { dataset: name, split: "" });
  $("method").value = place.method = "";  // What suited one dataset may not suit the next.
  if (isCarried) edits()[keyOf(NEW_TEMPLATE)] = { opened: NEW_TEMPLATE, draft: draft() };
  forgetRows();
  $("split").replaceChildren();
  showTemplate(NEW_TEMPLATE);
  showListing(NO_LISTING);
}

async function openSplit() {
  const { dataset, split } = place;
  const [verb, wait] = toDownload.includes(split) ? ["Downloading", " The first time can take minutes."] : ["Reading", ""];
  showWaiting(note(`${verb} the ${split} rows of ${dataset}...${wait} You can write in the meantime.`));
  const answer = await askLatest("open", { dataset, split });
  if (!answer) return;
  if (answer.error) return showFailure(answer.error, openSplit);
  $("loading").replaceChildren();
  $("preview").hidden = $("checked").hidden = false;
  $("check_all").textContent = `Check all ${rowCount(answer.count)}`;
  $("check_all").hidden = answer.sampled === answer.count;
  showInserts(answer);
  showTries(answer.tries);
  refreshPreview();
}

function showWaiting(...message) {
  cancel("open", "check", "rows");
  $("loading").replaceChildren(...message);
  $("preview").hidden = $("checked").hidden = $("evaluate").hidden = true;
  for (const id of ["rows", "checks", "faults", "command", "comparison"]) $(id).replaceChildren();
  showInserts();
  showBoxError();
}

function showFailure(cause, again) {
  showWaiting(fault(cause), button("Try again", again));
}

$("dataset").onchange = () => openDataset($("dataset").value);
$("split").onchange = () => {
  place.split = $("split").value;
  forgetRows();
  openSplit();
};
