# The settings of the base's part of the same role.
{}
