"""The generated problems of Ma & Zhou 2020, each with its data and its model."""
