"""DPClassifier: the pipeline in memory, behind River's interface.

It sees raw records, and holds them until a batch is full. A pickle, a copy or a fork keeps the
noisy state alone. It may use the pipeline and `scoring`, and touches no file or socket.
"""
