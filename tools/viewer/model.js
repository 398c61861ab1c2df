// What tools/web/scene.c and findings.c write. Times are nanoseconds from the trace's first
// scheduler event. Ids that may pass 2^53 are text.

/**
 * @typedef {object} Process
 * @property {string} name
 * @property {string} service
 * @property {string} host
 * @property {number} pid
 * @property {number} segments
 * @property {number} from
 * @property {number} until
 * @property {string} clock its monotonic clock at `from`
 * @property {string | null} unix the wall clock at `from`
 *
 * @typedef {"polls" | "parks" | "kernel" | "samples" | "waits" | "gaps" | "lives" | "spans" | "io"
 *   | "events" | "series"} Kind
 *
 * @typedef {object} Track
 * @property {number} id
 * @property {Kind} kind
 * @property {number} process
 * @property {string | null} worker
 * @property {string} name
 * @property {string} unit
 * @property {number} count
 * @property {number} peak
 *
 * @typedef {{from: number, until: number}} Period
 * @typedef {Period & {processes: Process[], tracks: Track[]}} Outline
 * @typedef {{name: string, file: string, line: number, kernel: boolean}} Frame
 *
 * @typedef {object} Mark One thing that happened, or the worst of `count` in a row.
 * @property {Track} track
 * @property {number} start
 * @property {number} length
 * @property {string | null} task
 * @property {string} label
 * @property {string | null} waker
 * @property {Frame[]} stack leaf first
 * @property {number} flags
 * @property {number} value
 * @property {number} count
 * @property {number} total their summed length; in a series, the last level
 * @property {number} from
 * @property {number} until
 *
 * @typedef {Map<number, Mark[]>} Marks by track
 * @typedef {Record<string, any[][]>} WireMarks
 * @typedef {Period & {process: number, marks: WireMarks, exact: boolean}} Scene
 * @typedef {{labels: Record<number, string>, stacks: Record<number, number[]>,
 *   frames: Record<number, [string, string, number, number]>}} Names
 *
 * @typedef {{key: string, label: string, ns: number}[]} Split
 * @typedef {Period & {process: number, worker: string | null, task: string | null}} Place
 * @typedef {"critical" | "warning" | "info"} Severity
 *
 * @typedef {object} Finding
 * @property {string} check
 * @property {Severity} severity
 * @property {string | null} cause
 * @property {string} basis
 * @property {string} message
 * @property {string | null} fix
 * @property {string[]} evidence
 * @property {boolean} setup
 * @property {number} count
 * @property {number} cost
 * @property {Place | null} place
 * @property {string | null} file
 * @property {number} line
 * @property {boolean} offCpu
 * @property {Split} split
 *
 * @typedef {object} Verdict
 * @property {Finding[]} findings
 * @property {number} found
 * @property {string[]} blindSpots
 * @property {{process: number, worker: string, start: number, split: Split}[]} splits
 */

// src/timeline/timeline.h has the same numbers.
export const FLAG = { open: 1, endMissing: 2, woken: 4, inPoll: 8, preempted: 16 };
const ENDING_SHIFT = 5;
const EARLY_SHIFT = 9;
export const EARLY_NS = 256;

const ENDINGS = ["yielded", "exited", "was suspended by a nested poll", "parked", "parked on a timer",
  "parked on a descriptor", "parked for a message", "parked on I/O"];

/**
 * @param {Mark} poll
 * @returns {string | undefined}
 */
export function endingOf(poll) {
  return ENDINGS[(poll.flags >>> ENDING_SHIFT) & 15];
}

/**
 * Up to EARLY_NS late, if it came during the task's previous poll.
 * @param {Mark} poll
 */
export function wakeTimeOf(poll) {
  return poll.start - poll.value - (poll.flags >>> EARLY_SHIFT) * EARLY_NS;
}

/** @param {Mark} mark */
export function periodOf(mark) {
  return { from: mark.start, until: mark.start + mark.length };
}

/** @param {Track} track */
export function hasStacks(track) {
  return track.kind === "samples" || track.kind === "waits";
}

/** @param {Outline} outline */
export function numberTracks(outline) {
  outline.tracks.forEach((track, id) => (track.id = id));
  return outline;
}

/**
 * @param {Outline} outline
 * @param {Names} names
 * @returns {(wire: WireMarks) => Marks}
 */
export function markDecoder(outline, names) {
  /** @type {Record<string, Frame>} */
  const frames = {};
  /** @type {Record<string, Frame[]>} */
  const stacks = { 0: [] };
  for (const [id, [name, file, line, kernel]] of Object.entries(names.frames)) {
    frames[id] = { name, file, line, kernel: kernel === 1 };
  }
  for (const [id, list] of Object.entries(names.stacks)) stacks[id] = list.map((at) => frames[at]);

  /** @type {(track: Track, row: any[]) => Mark} */
  const decode = (track, row) => ({
    track,
    start: row[0],
    length: row[1],
    task: row[2] ? String(row[2]) : null,
    label: names.labels[row[3]] ?? "",
    waker: track.kind === "polls" && row[4] ? String(row[4]) : null,
    stack: stacks[hasStacks(track) ? row[4] : 0],
    flags: row[5],
    value: row[6],
    count: row[7] ?? 1,
    total: row[8] ?? row[track.kind === "series" ? 6 : 1],
    from: row[9] ?? row[0],
    until: row[10] ?? row[0] + row[1],
  });
  return (wire) => new Map(Object.entries(wire).map(([id, rows]) =>
    [Number(id), rows.map((row) => decode(outline.tracks[Number(id)], row))]));
}

/** @param {Marks} marks */
export function allMarks(marks) {
  return [...marks.values()].flat();
}

/**
 * @param {Mark} a
 * @param {Mark} b
 */
export function sameMark(a, b) {
  return a.track === b.track && a.start === b.start && a.length === b.length;
}

/** @param {Process} process */
export function processTitle(process) {
  return (process.service || process.name) + (process.pid ? ` (pid ${process.pid})` : "");
}

/**
 * The distinct values, such as "api, web and 3 more".
 * @param {string[]} values
 */
export function fewOf(values) {
  const distinct = [...new Set(values)].filter(Boolean);
  const more = distinct.length - 3;
  return distinct.slice(0, 3).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

/** @param {Process[]} processes */
export function traceTitle(processes) {
  return fewOf(processes.map((process) => process.service || process.name));
}
