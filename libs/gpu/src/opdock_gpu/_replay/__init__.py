"""Record what a run queues on a card, and queue it again without the Python that decided it."""
