// Edits on their way to the file. Each is sent until the program says that it is done with it.

import { post } from "./requests.js";

const RETRY_MS = 1000;

export class Outbox {
  /** `onAnswer` gets the `conflicts` of edits that were refused, and the `revisions` of the others. */
  constructor(onAnswer) {
    // What a reload interrupted keeps its tab's name, by which the program skips what it has saved.
    const kept = JSON.parse(sessionStorage.getItem(location.pathname));
    const waiting = kept?.edits.length ? kept : { tab: crypto.randomUUID(), edits: [] };
    this.tab = waiting.tab;
    this.edits = waiting.edits;
    this.serial = this.edits.at(-1)?.serial ?? 0;
    this.failure = null;
    this.onAnswer = onAnswer;
    this.sending = null;
    addEventListener("pagehide", () => {
      if (this.edits.length) navigator.sendBeacon("edits", JSON.stringify(this.message()));
    });
    addEventListener("beforeunload", (event) => {
      if (this.edits.length) event.preventDefault();
    });
    this.send();
  }

  add(edit) {
    this.edits.push({ ...edit, serial: ++this.serial });
    this.send();
    this.keep();
  }

  /** Resolves once every edit so far is in the file. */
  async saved() {
    await this.sending;
  }

  message() {
    return { tab: this.tab, edits: this.edits };
  }

  keep() {
    try {
      sessionStorage.setItem(location.pathname, JSON.stringify(this.message()));
    } catch {
      // With no room for the copy, leaving the page still asks first.
    }
  }

  send() {
    if (this.edits.length) this.sending ??= this.sendAll();
  }

  async sendAll() {
    while (this.edits.length) {
      let answer = { conflicts: [], revisions: [] };
      try {
        answer = await post("edits", this.message());
        this.edits = this.edits.filter((edit) => edit.serial > answer.done);
        this.failure = answer.failure ? new Error(answer.failure) : null;
      } catch (error) {
        this.failure = error;
      }
      this.keep();
      this.onAnswer(answer);
      if (this.failure) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    this.sending = null;
  }
}
