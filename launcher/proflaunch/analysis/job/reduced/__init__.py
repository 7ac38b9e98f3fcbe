"""What a job needs of its ranks' detail, in forms that can be added up rank by rank or node by node, in any order."""
