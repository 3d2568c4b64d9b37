"""The fast decoder: the model's own blocks, with our cache and attention, computing shared work once.

Each token that a step computes is one row, be it a prompt token or a run's newest. A row's arithmetic depends on no
other row, so on the CPU a run's tokens do not depend on its batch, on what it shares, or on how it was prefilled.
"""
