"""The ``Forest`` class, with its topology, units and exports."""
