// The form for a connection. It sends only what was edited, so the rest stays as it is stored.

import { path } from "../core/address.js";
import { get, put } from "../core/api.js";
import { parseObject } from "../core/json.js";
import { checkbox, choices, input, row, textArea } from "./fields.js";
import { ABSENT, editedTexts } from "./manage.js";
import { chosenOwner, ownerField } from "./owner.js";

const addressOf = (conn_id) => path("connections", conn_id);

export const CONNECTION = {
  noun: "connection",
  consequence: "Tasks will no longer find it. In place of a project's own, they get any shared one of that name.",
  nameOf: (connection) => connection.conn_id,
  addressOf,
  isNamedByProject: true,
  load: (conn_id, query) => get(addressOf(conn_id), query),
  form,
};

function form(connection) {
  const text = (name, label, props) => input(name, label, { value: String(connection?.[name] ?? ""), ...props });
  const keys = connection?.extra_keys ?? [];
  return {
    fields: [
      row(
        !connection && text("conn_id", "Id", { required: true, pattern: ".*\\S.*" }),
        text("conn_type", "Type", { placeholder: "postgres" }),
      ),
      !connection && ownerField(),
      row(text("host", "Host"), text("port", "Port", { type: "number", min: 0, max: 65535 }), text("schema", "Schema")),
      row(
        text("login", "Login"),
        input("password", "Password", {
          type: "password",
          autocomplete: "new-password",
          placeholder: connection?.has_password && "Leave empty to keep it",
        }),
      ),
      connection?.has_password && checkbox("forget", "Remove the stored password"),
      textArea("extra", "Extra", {
        placeholder: "A JSON object",
        hint: keys.length > 0 && "Keys to add or replace. The others stay.",
      }),
      keys.length > 0 && choices("remove", "Remove from the extra", keys, { multiple: true, idOf: (key) => key }),
      textArea("description", "Description", { rows: 2, value: connection?.description }),
    ],
    async submit(values, { edited }) {
      const conn_id = connection?.conn_id ?? values.conn_id.trim();
      await put(addressOf(conn_id), {
        ...editedTexts(edited, ["conn_type", "host", "schema", "login", "description"]),
        port: values.port ? Number(values.port) : null,
        password: values.password || (values.forget ? null : undefined),
        // An extra without keys may be no JSON object at all, and can then only be replaced.
        [keys.length ? "set_extra" : "extra"]: values.extra.trim() ? parseObject("extra", values.extra) : undefined,
        remove_extra: keys.filter((key) => values[`remove-${key}`]),
        project: connection ? connection.project : chosenOwner(values),
        revision: connection?.revision ?? ABSENT,
      });
      return `Saved ${conn_id}.`;
    },
  };
}
