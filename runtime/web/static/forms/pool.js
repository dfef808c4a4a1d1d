// The form for a pool.

import { path } from "../core/address.js";
import { get, put } from "../core/api.js";
import { checkbox, input, row, textArea } from "./fields.js";
import { ABSENT } from "./manage.js";
import { chosenOwner, ownerField } from "./owner.js";

const addressOf = (name) => path("pools", name);

export const POOL = {
  noun: "pool",
  consequence: "Tasks that name it will lack their pool.",
  nameOf: (pool) => pool.name,
  addressOf,
  async load(name) {
    const pool = (await get("pools")).find((each) => each.name === name && !each.is_missing);
    if (!pool) throw new Error(`The pool ${name} was deleted.`);
    return pool;
  },
  form,
};

function form(pool) {
  const numeric = (value, min) => ({ type: "number", min, value: String(value ?? "") });
  return {
    fields: [
      !pool && input("name", "Name", { required: true, pattern: ".*\\S.*" }),
      ownerField(pool?.project),
      input("slots", "Slots", { ...numeric(pool?.slots ?? 8, -1), required: true, hint: "-1 is no limit." }),
      row(
        input("rate", "Most starts", { ...numeric(pool?.rate, 1), placeholder: "No limit" }),
        input("per", "In seconds", { ...numeric(pool?.per ?? 1, 0), step: "any", required: true }),
      ),
      textArea("description", "Description", { rows: 2, value: pool?.description }),
      checkbox("include_deferred", "Waiting tasks take slots too", pool?.include_deferred),
    ],
    async submit({ slots, rate, per, include_deferred, ...values }, { edited }) {
      const name = pool?.name ?? values.name.trim();
      await put(addressOf(name), {
        slots: Number(slots),
        rate: rate ? Number(rate) : null,
        per: Number(per),
        include_deferred,
        description: (edited.description ?? pool?.description) || null,
        project: chosenOwner(values),
        revision: pool?.revision ?? ABSENT,
      });
      return `Saved ${name}.`;
    },
  };
}
