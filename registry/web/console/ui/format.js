// Numbers, amounts and times as people read them.

import { h } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en");
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const RELATIVE = new Intl.RelativeTimeFormat("en");
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const JUST_NOW_SECONDS = 15;
const SECONDS_IN = { day: 86400, hour: 3600, minute: 60, second: 1 };

export const number = (value) => WHOLE.format(value);

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function amount(resource, value) {
  if (!/^memory$|storage$|^hugepages-/.test(resource)) {
    if (value >= 100_000) return COMPACT.format(value);
    return value >= 100 ? number(Math.floor(value)) : ROUNDED.format(value);
  }
  const power = Math.min(Math.max(Math.floor(Math.log2(value) / 10), 0), BYTE_UNITS.length - 1);
  return `${ROUNDED.format(value / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

export const clockTime = (date) => date.toLocaleTimeString();

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const unit = Object.keys(SECONDS_IN).find((each) => seconds >= SECONDS_IN[each]);
  const text = seconds >= JUST_NOW_SECONDS ? RELATIVE.format(-Math.floor(seconds / SECONDS_IN[unit]), unit) : "just now";
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, text);
}

export const moment = (time) =>
  h("time", { datetime: time }, new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }));

/** "LabelMismatch" becomes "Label mismatch". */
export const words = (code) => code.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
