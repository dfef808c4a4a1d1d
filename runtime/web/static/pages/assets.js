// The assets, and the DAGs that are scheduled on them.

import { h } from "../core/dom.js";
import { ago, assetLink, code, dagLink, empty, heading, listing } from "../parts/blocks.js";
import { assetButtons, assetPage, freshnessBadge } from "./asset.js";

export async function assetsPage(pageState) {
  if (pageState.query.uri) return assetPage(pageState, pageState.query.uri);
  const nothing = empty("No assets", [
    "One appears once a task has updated it through ",
    code("outlets"),
    ", or a DAG is scheduled on it.",
  ]);
  return [
    heading(pageState, "Assets", "Data that tasks update and DAGs are scheduled on"),
    listing(
      await pageState.list("assets"),
      (asset) => asset.uri,
      {
        Asset: assetLink,
        Updated: (asset) => ago(asset.updated_at),
        Freshness: (asset) => (asset.is_stale === null ? null : freshnessBadge(asset)),
        Starts: ({ consumers }) =>
          consumers.length
            ? h(
                "div.line-up.wrap",
                consumers.map((dag_id) => dagLink({ dag_id })),
              )
            : null,
        _Actions: ({ uri }) => h("div.actions", assetButtons(uri, "small")),
      },
      nothing,
    ),
  ];
}
