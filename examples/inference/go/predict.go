// Runs a model on a ramp of the given shape, and prints its first output.
//
//	predict MODEL SIZE...
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"

	"sculler/paddle"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func count(shape []int32) int {
	product := 1
	for _, size := range shape {
		product *= int(size)
	}
	return product
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: predict MODEL SIZE...")
	}
	var shape []int32
	for _, word := range os.Args[2:] {
		size, err := strconv.ParseInt(word, 10, 32)
		check(err)
		shape = append(shape, int32(size))
	}

	paddle.SetErrorPrinting(false)
	config := paddle.NewConfig()
	config.SetModelDir(os.Args[1])
	predictor := paddle.NewPredictor(config)
	check(predictor.Err())

	input := predictor.GetInputHandle(predictor.GetInputNames()[0])
	check(input.Reshape(shape))
	ramp := make([]float32, count(shape))
	for i := range ramp {
		ramp[i] = float32(i%251)/125 - 1
	}
	check(input.CopyFromCpu(ramp))
	check(predictor.Run())

	output := predictor.GetOutputHandle(predictor.GetOutputNames()[0])
	values := make([]float32, count(output.Shape()))
	check(output.CopyToCpu(values))
	fmt.Print("shape:")
	for _, size := range output.Shape() {
		fmt.Print(" ", size)
	}
	fmt.Print("\nvalues:")
	for _, value := range values {
		fmt.Print(" ", value)
	}
	fmt.Println()
}
