// Connections. A password or an extra can be replaced but not read.

import { path } from "../core/address.js";
import { put } from "../core/api.js";
import { h } from "../core/dom.js";
import { parseObject } from "../core/json.js";
import { openForm } from "../forms/dialog.js";
import { checkbox, input, row, textArea } from "../forms/fields.js";
import { addButton, editButtons } from "../forms/manage.js";
import { clipped, code, empty, heading, listing, tag, toolbar } from "../parts/blocks.js";
import { searchFilter } from "../parts/controls.js";

const PLAIN = ["conn_type", "host", "schema", "login", "description"];

export async function connectionsPage(pageState) {
  const { search } = pageState.query;
  const nothing = search
    ? empty("No connection matches", "Secrets are not searched.")
    : empty("No connections", ["Tasks read them with ", code("Connection.get(conn_id)"), "."]);
  return [
    heading(
      pageState,
      "Connections",
      "Stored encrypted. Passwords and extras are never shown.",
      addButton("connection", connectionForm),
    ),
    toolbar(searchFilter("search", "Search connections")),
    listing(await pageState.list("connections", { search }), (connection) => connection.conn_id, COLUMNS, nothing),
  ];
}

const COLUMNS = {
  Connection: (connection) => h("span.name", connection.conn_id),
  Type: ({ conn_type }) => conn_type && tag(conn_type),
  Host: ({ host, port }) => host && (port ? `${host}:${port}` : host),
  Schema: (connection) => connection.schema,
  Login: (connection) => connection.login,
  Password: (connection) => (connection.has_password ? "Set" : null),
  Extra: (connection) => connection.extra_keys.join(", ") || null,
  Description: (connection) => clipped(connection.description),
  _Actions: (connection) =>
    editButtons(connection.conn_id, path("connections", connection.conn_id), "Tasks will no longer find it.", () =>
      connectionForm(connection),
    ),
};

function connectionForm(connection) {
  const text = (name, label, props) => input(name, label, { value: String(connection?.[name] ?? ""), ...props });
  const kept = "Leave empty to keep what is stored";
  openForm({
    title: connection ? `Edit ${connection.conn_id}` : "Add a connection",
    about: !connection && "It changes a connection that has the same id.",
    verb: "Save",
    fields: [
      row(
        !connection && text("conn_id", "Id", { required: true }),
        text("conn_type", "Type", { placeholder: "postgres" }),
      ),
      row(text("host", "Host"), text("port", "Port", { type: "number", min: 0, max: 65535 }), text("schema", "Schema")),
      row(
        text("login", "Login"),
        input("password", "Password", {
          type: "password",
          autocomplete: "new-password",
          placeholder: connection?.has_password && kept,
        }),
      ),
      connection?.has_password && checkbox("forget", "Remove the stored password"),
      textArea("extra", "Extra", { placeholder: connection?.extra_keys.length ? kept : "A JSON object" }),
      text("description", "Description"),
    ],
    async submit({ conn_id = connection.conn_id, ...values }) {
      await put(path("connections", conn_id), {
        ...Object.fromEntries(PLAIN.map((name) => [name, values[name] || null])),
        port: values.port ? Number(values.port) : null,
        password: values.password || (values.forget ? null : undefined),
        extra: values.extra.trim() ? parseObject("The extra", values.extra) : undefined,
      });
      return `Saved ${conn_id}.`;
    },
  });
}
