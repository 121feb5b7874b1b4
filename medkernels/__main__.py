from medkernels.cli import program

program()
