"""Ranks that stay, and keep their variables from one call to the next.

In the caller, `group` makes the calls, `offers` chooses which of the notebook's names travel, and
`recovery` brings the ranks back after a call that went wrong. In each rank, `rank` takes the orders
in `messages`, with the help of `variables`, `modules`, `stopping`, `renewal` and `wrappers`.
"""
