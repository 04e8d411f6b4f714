// Keep the current page's link in view. The theme restores the sidebar's last scroll position
// instead, and does not scroll the sidebar that a narrow screen shows in a dialog.
function revealCurrentLink() {
  const link = document.querySelector(".bd-links a.current");
  const sidebar = link?.closest(".bd-sidebar-primary");
  if (!link || !sidebar) return;
  const [linkBox, sidebarBox] = [link, sidebar].map((element) => element.getBoundingClientRect());
  if (linkBox.top < sidebarBox.top || linkBox.bottom > Math.min(sidebarBox.bottom, innerHeight)) {
    sidebar.scrollTop += linkBox.top - sidebarBox.top - sidebar.clientHeight / 2;
  }
}

window.addEventListener("load", revealCurrentLink);
document.getElementById("pst-primary-sidebar-modal")?.addEventListener("toggle", revealCurrentLink);
