// One visit to a page: the answers it has fetched, what it keeps, and when it is drawn again.
//
// A page is an async function from a PageState to its content. It is called again for every change,
// and fetches again only what may be out of date.

import { currentQuery, withQuery } from "./address.js";
import { get } from "./api.js";

const SHORTEST_PAUSE = 400;
const PAUSE_PER_WORK = 4;

export class PageState {
  title = "";
  isClosed = false;
  #page;
  #show;
  #answers = new Map();
  #kept = new Map();
  #touched = new Set();
  #age = 0;
  #isDrawing = false;
  #isDirty = false;
  #timer = null;
  #restUntil = 0;

  /** `show` takes the content, or null and an error. `ids` are the ids in the address. */
  constructor(page, ids, show) {
    this.#page = page;
    this.#show = show;
    this.ids = ids;
  }

  /** An answer of the API. One that `isFixed` is not fetched again on a change. */
  get(path, query, { isFixed = false } = {}) {
    const address = withQuery(path, query);
    const known = this.#answers.get(address);
    this.#touched.add(address);
    if (known && (isFixed || known.age === this.#age)) return known.answer;
    const answer = get(address);
    this.#answers.set(address, { answer, age: this.#age });
    answer.catch(() => this.#answers.delete(address));
    return answer;
  }

  /** The page of a listing that the address names. */
  list(path, query) {
    return this.get(path, { limit: 50, after: this.query.after, ...query });
  }

  /** An answer that the page does not wait for: null at first, and then the latest. */
  peek(path, query) {
    const slot = this.keep(`peek ${withQuery(path, query)}`, () => ({ value: null }));
    if (slot.age !== this.#age && !slot.isPending) {
      Object.assign(slot, { age: this.#age, isPending: true });
      get(path, query)
        .catch(() => null)
        .then((value) => {
          Object.assign(slot, { value, isPending: false });
          this.redraw();
        });
    }
    return slot.value;
  }

  /** A value that lasts while each drawing asks for it. Its `close` is called at the end. */
  keep(name, make) {
    this.#touched.add(name);
    if (!this.#kept.has(name)) this.#kept.set(name, make());
    return this.#kept.get(name);
  }

  async redraw() {
    this.#isDirty = true;
    if (this.#isDrawing) return;
    this.#isDrawing = true;
    while (this.#isDirty && !this.isClosed) {
      this.#isDirty = false;
      await this.#draw();
    }
    this.#isDrawing = false;
  }

  refresh() {
    this.#age += 1;
    this.redraw();
  }

  /** Refreshes if the change concerns this page, the less often the more that costs. */
  notice(change) {
    if (this.#timer || !this.#concerns(change)) return;
    this.#timer = setTimeout(() => {
      this.#timer = null;
      this.refresh();
    }, this.#restUntil - performance.now());
  }

  close() {
    this.isClosed = true;
    this.#touched.clear();
    this.#forget();
  }

  #concerns({ everything, runs, dags }) {
    const { dag_id, run_id } = this.ids;
    if (everything || !dag_id || !dags.length) return true;
    const ours = runs.filter((run) => run.dag_id === dag_id);
    return run_id ? ours.some((run) => run.run_id === run_id) : dags.includes(dag_id);
  }

  async #draw() {
    const began = performance.now();
    this.query = currentQuery();
    this.#touched.clear();
    try {
      const content = await this.#page(this);
      if (this.isClosed) return this.close();
      this.#show(content);
      this.#forget();
    } catch (error) {
      if (!this.isClosed) this.#show(null, error);
    }
    const now = performance.now();
    this.#restUntil = now + Math.max(SHORTEST_PAUSE, (now - began) * PAUSE_PER_WORK);
  }

  #forget() {
    for (const store of [this.#answers, this.#kept]) {
      for (const [name, value] of store) {
        if (this.#touched.has(name)) continue;
        value.close?.();
        store.delete(name);
      }
    }
  }
}
