// The tabs. The address's fragment names the open one, so links, a reload and Back all work.

import { find } from "./dom.js";
import { rove } from "./roving.js";

/**
 * A panel gets an `open` event when it comes into view.
 * @param {(name: string) => void} onOpen
 */
export function startTabs(onOpen) {
  const { title } = document;
  const list = find("tabs", HTMLElement);
  const tabs = [...list.querySelectorAll("button")].map((tab) => ({ tab, name: tab.id.replace("-tab", "") }));

  function openFromAddress() {
    const open = tabs.find(({ name }) => location.hash === `#/${name}`) ?? tabs[0];
    for (const { tab, name } of tabs) {
      tab.setAttribute("aria-selected", String(tab === open.tab));
      tab.tabIndex = tab === open.tab ? 0 : -1;
      find(name, HTMLElement).hidden = tab !== open.tab;
    }
    document.title = `${open.tab.textContent} · ${title}`;
    // After Back, the old tab would open again when the window next gave it the focus.
    if (list.contains(document.activeElement)) open.tab.focus();
    find(open.name, HTMLElement).dispatchEvent(new Event("open"));
    onOpen(open.name);
  }

  for (const { tab, name } of tabs) {
    const choose = () => {
      if (tab.getAttribute("aria-selected") === "true") return;
      history.pushState(null, "", `#/${name}`);
      openFromAddress();
    };
    tab.addEventListener("focus", choose);
    // Safari does not focus a button that is clicked.
    tab.addEventListener("click", choose);
  }
  rove(list);
  addEventListener("hashchange", openFromAddress);
  openFromAddress();
}
