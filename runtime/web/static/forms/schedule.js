// The form for a stored schedule.

import { path } from "../core/address.js";
import { get, put } from "../core/api.js";
import { FieldError, parseObject, pretty } from "../core/json.js";
import { input, row, textArea } from "./fields.js";
import { ABSENT, isMasked } from "./manage.js";

const addressOf = (id) => path("schedules", id);

export const SCHEDULE = {
  noun: "schedule",
  role: "operator",
  consequence: "It makes no more runs. Those that it has made go on.",
  nameOf: (schedule) => schedule.schedule_id,
  addressOf,
  load: (id) => get(addressOf(id)),
  form,
};

function form(schedule) {
  const conf = schedule && Object.keys(schedule.conf).length ? pretty(schedule.conf) : "";
  return {
    fields: [
      !schedule && input("schedule_id", "Id", { required: true, pattern: ".*\\S.*" }),
      input("dag_id", "DAG", { required: true, value: schedule?.dag_id }),
      row(
        input("cron", "Cron expression", { required: true, value: schedule?.cron, placeholder: "0 8 * * *" }),
        input("timezone", "Time zone", { value: schedule?.timezone, placeholder: "The DAG's" }),
      ),
      input("key", "Key", { value: schedule?.key, hint: "Whom or what its runs are for." }),
      textArea("conf", "Conf", { value: conf, placeholder: "A JSON object" }),
    ],
    async submit(values, { edited }) {
      const id = schedule?.schedule_id ?? values.schedule_id.trim();
      const given = parseObject("conf", values.conf);
      // The API keeps a value that comes back untouched. In any other, a mask would be saved.
      const isSameDag = values.dag_id.trim() === schedule?.dag_id;
      const isLost = ([key, value]) => isMasked(value) && !(isSameDag && pretty(value) === pretty(schedule.conf[key]));
      if (schedule && isMasked(schedule.conf) && Object.entries(given).some(isLost)) {
        throw new FieldError({ conf: "Secrets are shown as ***. Enter them again." });
      }
      await put(addressOf(id), {
        dag_id: values.dag_id.trim(),
        cron: values.cron,
        timezone: values.timezone.trim() || null,
        key: (edited.key?.trim() ?? schedule?.key) || null,
        conf: given,
        revision: schedule?.revision ?? ABSENT,
      });
      return `Saved ${id}.`;
    },
  };
}
