"use strict";
const table = document.getElementById("problems");
if (table) {
  const INITIAL_ROW_LIMIT = 15;
  const [searchInput, showAllButton, rowStatus] = ["search", "show-all", "row-status"].map(
    (id) => document.getElementById(id),
  );
  const rows = [...table.tBodies[0].rows];
  const rowTexts = new Map(rows.map((row) => [row, row.textContent.toLowerCase()]));
  const collator = new Intl.Collator(undefined, { numeric: true });
  let rowLimit = INITIAL_ROW_LIMIT;

  const updateVisibleRows = () => {
    const words = searchInput.value.toLowerCase().split(/\s+/);
    const matchingRows = rows.filter((row) => words.every((word) => rowTexts.get(row).includes(word)));
    const visibleRows = new Set(matchingRows.slice(0, rowLimit));
    for (const row of rows) row.hidden = !visibleRows.has(row);
    showAllButton.hidden = visibleRows.size === matchingRows.length;
    rowStatus.textContent = matchingRows.length
      ? `Showing ${visibleRows.size} of ${matchingRows.length}.`
      : "No listed problem matches.";
  };

  const sortRows = (button) => {
    const { key, initialOrder } = button.dataset;
    const previousOrder = button.parentElement.getAttribute("aria-sort");
    const order = { ascending: "descending", descending: "ascending" }[previousOrder] ?? initialOrder;
    for (const heading of table.tHead.rows[0].cells) heading.removeAttribute("aria-sort");
    button.parentElement.setAttribute("aria-sort", order);
    rows.sort((a, b) => collator.compare(a.dataset[key], b.dataset[key]) * (order === "ascending" ? 1 : -1));
    table.tBodies[0].append(...rows);
    updateVisibleRows();
  };

  searchInput.addEventListener("input", updateVisibleRows);
  showAllButton.addEventListener("click", () => {
    rowLimit = Infinity;
    updateVisibleRows();
  });
  for (const button of table.tHead.querySelectorAll("button")) button.addEventListener("click", () => sortRows(button));
  updateVisibleRows();
}
