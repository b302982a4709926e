"""The registered env ids and their world files."""

# env id: (stem of the world file, time limit, summary)
IDS = {
    "WindyGrid-v0": ("windy", 1000, "Sutton & Barto's windy gridworld, Example 6.5"),
    "WindyGridKings-v0": ("windy_kings", 1000, "The same with king's moves, Exercise 6.9"),
    "WindyGridStochastic-v0": ("windy_stochastic", 1000, "King's moves and gusts, Exercise 6.10"),
    "CliffGrid-v0": ("cliff", 1000, "Cliff walking, Example 6.6"),
    "MazeGrid-v0": ("maze", 1000, "The Dyna maze, Example 8.1"),
    "ObstacleGrid-v0": ("obstacle", 200, "rlcode's SARSA grid, with two holes"),
    "MovingObstacleGrid-v0": ("moving_obstacle", 200, "rlcode's Deep SARSA grid, with three patrols"),
    "JumpGrid-v0": ("jump", 200, "Sutton & Barto's gridworld with two jumps and no end, Example 3.5"),
    "CornerGrid-v0": ("corner", 200, "The 4x4 grid of dynamic programming, Example 4.1"),
    "FourByThreeGrid-v0": ("four_by_three", 200, "Russell & Norvig's 4x3 world, with exits of +1 and -1"),
    "FourRoomsGrid-v0": ("four_rooms", 1352, "Sutton, Precup & Singh's four rooms"),
    "RandomGrid-v0": (None, 1000, "A solvable world generated from a size and a seed"),
}
