// Where a page is scrolled to: the top when it is new, where it was after Back, and with its selection in sight.

// The first scrolls on a wide screen, and the second on a narrow one.
const scrollers = () => [document.querySelector("main"), document.scrollingElement];
const last = { content: null, selection: null };

history.scrollRestoration = "manual";

/** Call it before leaving an address. */
export function rememberScroll() {
  history.replaceState({ tops: scrollers().map((scroller) => scroller.scrollTop) }, "");
}

/** Call it after each drawing. It scrolls only if the address has come to name something else. */
export function settleScroll(query) {
  const content = JSON.stringify([location.pathname, query.after, query.uri]);
  const selection = JSON.stringify([content, query.run, query.task]);
  if (content !== last.content) {
    for (const [place, scroller] of scrollers().entries()) scroller.scrollTop = history.state?.tops[place] ?? 0;
  }
  if (selection !== last.selection) {
    const chosen = document.querySelector("main .scroll [aria-current=true]");
    chosen?.scrollIntoView({ block: "nearest", inline: "nearest", container: "nearest" });
  }
  Object.assign(last, { content, selection });
}
