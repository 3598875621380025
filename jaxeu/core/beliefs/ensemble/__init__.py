"""The belief that an ensemble's predictions stand for. Start at ``model``, the public class."""
