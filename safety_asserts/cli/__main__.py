from safety_asserts.cli import main

main()
