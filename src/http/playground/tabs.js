// The tabs. The address's fragment names the open one, so a reload or a link keeps it.

import { find } from "./dom.js";
import { rove } from "./roving.js";

/** @param {(name: string) => void} onOpen */
export function startTabs(onOpen) {
  const list = find("tabs", HTMLElement);
  const tabs = [...list.querySelectorAll("button")].map((tab) => ({ tab, name: tab.id.replace("-tab", "") }));

  function openFromAddress() {
    const open = tabs.find(({ name }) => location.hash === `#/${name}`) ?? tabs[0];
    for (const { tab, name } of tabs) {
      tab.setAttribute("aria-selected", String(tab === open.tab));
      tab.tabIndex = tab === open.tab ? 0 : -1;
      find(name, HTMLElement).hidden = tab !== open.tab;
    }
    onOpen(open.name);
  }

  for (const { tab, name } of tabs) {
    const choose = () => {
      if (tab.getAttribute("aria-selected") === "true") return;
      history.replaceState(null, "", `#/${name}`);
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
