// Finding and sorting stores. All else works without scripts, which some mail readers do not run.
const body = document.querySelector("#stores tbody");
document.querySelector("#filter")?.addEventListener("input", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  target.closest("figure").classList.toggle("long", !wanted);
  for (const row of body.rows) row.hidden = !`${row.cells[0].textContent} ${row.dataset.id}`.toLowerCase().includes(wanted);
});
document.querySelectorAll("#stores th").forEach((heading, column, headings) => heading.addEventListener("click", () => {
  const sign = heading.ariaSort === "descending" ? 1 : -1;
  headings.forEach(other => other.ariaSort = null);
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = (a, b) => a.dataset.value ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent);
  const rows = [...body.rows].sort((a, b) => sign * order(a.cells[column], b.cells[column]));
  body.replaceChildren();
  body.append(...rows);
}));
