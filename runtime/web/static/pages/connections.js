// Connections. A password or an extra can be replaced but not read.

import { h } from "../core/dom.js";
import { CONNECTION } from "../forms/connection.js";
import { addButton, editButtons } from "../forms/manage.js";
import { ownerTag } from "../forms/owner.js";
import { clipped, code, empty, heading, listing, tag, toolbar } from "../parts/blocks.js";
import { searchFilter } from "../parts/controls.js";

export async function connectionsPage(pageState) {
  const { search } = pageState.query;
  const nothing = search
    ? empty("No connection matches", "Secrets are not searched.")
    : empty("No connections", ["Tasks read them with ", code("Connection.get(conn_id)"), "."]);
  return [
    heading(pageState, "Connections", "Stored encrypted. Passwords and extras are never shown.", addButton(CONNECTION)),
    toolbar(searchFilter("search", "Search connections")),
    listing(await pageState.list("connections", { search }), rowKey, COLUMNS, nothing),
  ];
}

const rowKey = ({ conn_id, project }) => JSON.stringify([conn_id, project]);

const COLUMNS = {
  Connection: (connection) => h("span.name", connection.conn_id),
  Project: ownerTag,
  Type: ({ conn_type }) => conn_type && tag(conn_type),
  Host: ({ host, port }) => host && clipped(port ? `${host}:${port}` : host),
  Schema: (connection) => connection.schema,
  Login: (connection) => connection.login,
  Password: (connection) => (connection.has_password ? "Set" : null),
  Extra: (connection) => connection.extra_keys.join(", ") || null,
  Description: (connection) => clipped(connection.description),
  _Actions: (connection) => editButtons(CONNECTION, connection),
};
