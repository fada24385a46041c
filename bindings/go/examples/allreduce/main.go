// Run with `tutti run -n 4 ./allreduce`.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"tutti"
)

func run(ctx context.Context) error {
	comm, err := tutti.FromEnv(ctx, tutti.Config{})
	if err != nil {
		return err
	}
	defer comm.Close()

	values := make([]float32, 1000)
	for i := range values {
		values[i] = float32(comm.Rank() + i)
	}
	buffer := tutti.Slice(values)
	if err := comm.Run(ctx, tutti.AllReduce(buffer, buffer, tutti.Sum)); err != nil {
		return err
	}
	call, err := comm.LastCall()
	fmt.Printf("Go rank %d of %d: last sum %v, by %s\n", comm.Rank(), comm.Size(), values[999], call.Algorithm)
	return err
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}
