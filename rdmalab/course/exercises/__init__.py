"""The exercises, one module a lesson. The solutions are here, so that no notebook shows them."""
