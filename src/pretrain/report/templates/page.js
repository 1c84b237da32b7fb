// Choosing rows of the results table fades all that belongs to the others.
const chosen = new Set();

function toggle(row) {
  if (!chosen.delete(row)) chosen.add(row);
  for (const each of document.querySelectorAll("[data-row]")) {
    each.classList.toggle("faded", chosen.size > 0 && !chosen.has(each.dataset.row));
  }
}

for (const each of document.querySelectorAll("#results [data-row], #curves [data-row]")) {
  each.addEventListener("click", () => toggle(each.dataset.row));
  each.addEventListener("keydown", (event) => event.key === "Enter" && toggle(each.dataset.row));
}
