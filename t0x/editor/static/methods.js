// The menu of methods.

import { $, fillSelect } from "./dom.js";
import { place } from "./place.js";

let titles = {};

export const titleOf = (method) => titles[method];

export function showMethods(given) {
  titles = given;
  fillSelect("method", [["", "Default"], ...Object.entries(titles)], place.method);
}

// Which one it is depends on the draft, the dataset and the model.
export function showDefaultMethod(method) {
  $("method").options[0].text = method ? `Default: ${titleOf(method)}` : "Default";
}
