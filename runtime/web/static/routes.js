// Each page's address, the section of the menu that it belongs to, and its function.

import { assetsPage } from "./pages/assets.js";
import { auditPage, dagAuditPage } from "./pages/audit.js";
import { backfillsPage, dagBackfillsPage } from "./pages/backfills.js";
import { connectionsPage } from "./pages/connections.js";
import { criticalPathPage } from "./pages/critical-path.js";
import { dagDetailsPage } from "./pages/dag-details.js";
import { dagsPage } from "./pages/dags.js";
import { ganttPage } from "./pages/gantt.js";
import { dagGraphPage, runGraphPage } from "./pages/graph.js";
import { gridPage } from "./pages/grid.js";
import { calendarPage, dagHistoryPage, durationsPage, historyPage } from "./pages/history.js";
import { lineagePage } from "./pages/lineage.js";
import { logsPage } from "./pages/logs.js";
import { overviewPage } from "./pages/overview.js";
import { pendingKeysPage } from "./pages/pending-keys.js";
import { poolsPage } from "./pages/pools.js";
import { runChildrenPage, runDetailsPage, runTasksPage, taskPage } from "./pages/run.js";
import { dagRunsPage, runsPage } from "./pages/runs.js";
import { schedulesPage } from "./pages/schedules.js";
import { sourcePage } from "./pages/source.js";
import { tokensPage } from "./pages/tokens.js";
import { variablesPage } from "./pages/variables.js";
import { waitingPage } from "./pages/waiting.js";

const DAG = "dags/:dag_id";
const RUN = `${DAG}/runs/:run_id`;

export const ROUTES = [
  ["", "./", overviewPage],
  ["dags", "dags", dagsPage],
  [DAG, "dags", gridPage],
  [`${DAG}/graph`, "dags", dagGraphPage],
  [`${DAG}/runs`, "dags", dagRunsPage],
  [`${DAG}/calendar`, "dags", calendarPage],
  [`${DAG}/durations`, "dags", durationsPage],
  [`${DAG}/history`, "dags", dagHistoryPage],
  [`${DAG}/backfills`, "dags", dagBackfillsPage],
  [`${DAG}/source`, "dags", sourcePage],
  [`${DAG}/pending`, "dags", pendingKeysPage],
  [`${DAG}/details`, "dags", dagDetailsPage],
  [`${DAG}/audit`, "dags", dagAuditPage],
  [RUN, "dags", runGraphPage],
  [`${RUN}/gantt`, "dags", ganttPage],
  [`${RUN}/critical-path`, "dags", criticalPathPage],
  [`${RUN}/children`, "dags", runChildrenPage],
  [`${RUN}/details`, "dags", runDetailsPage],
  [`${RUN}/tasks`, "dags", runTasksPage],
  [`${RUN}/tasks/:task_id`, "dags", taskPage],
  ["runs", "runs", runsPage],
  ["history", "history", historyPage],
  ["logs", "logs", logsPage],
  ["waiting", "waiting", waitingPage],
  ["schedules", "schedules", schedulesPage],
  ["backfills", "backfills", backfillsPage],
  ["assets", "assets", assetsPage],
  ["lineage", "lineage", lineagePage],
  ["pools", "pools", poolsPage],
  ["variables", "variables", variablesPage],
  ["connections", "connections", connectionsPage],
  ["tokens", "tokens", tokensPage],
  ["audit", "audit", auditPage],
];
